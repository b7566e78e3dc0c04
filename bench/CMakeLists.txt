swarmflow_program(swarmflow-bench SOURCES main.cc plot.cc swarm.cc workloads.cc LINKS common_cli local_cluster swarmflow::training)
swarmflow_program(swarmflow-check-device PRECOMPILED torch SOURCES device/main.cc device/solo.cc LINKS arithmetic)
