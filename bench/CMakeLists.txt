swarmflow_program(swarmflow-bench SOURCES main.cc plot.cc swarm.cc workloads.cc LINKS common_cli local_cluster swarmflow::training)
