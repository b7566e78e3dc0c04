swarmflow_program(swarmflow-bench
  SOURCES ceiling.cc delay_proxy.cc engine.cc figures.cc growth.cc main.cc plot.cc swarm.cc swarm_run.cc training.cc workloads.cc
  LINKS backend common_cli local_cluster private_postgres swarmflow::training)
