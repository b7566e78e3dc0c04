swarmflow_program(swarmflow-bench SOURCES main.cc workloads.cc LINKS common_cli local_cluster)
