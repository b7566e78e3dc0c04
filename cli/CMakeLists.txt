swarmflow_library(local_cluster SOURCES local_cluster.cc LINKS common swarmflow::sdk)

swarmflow_library(train_tools
  SOURCES config_file.cc local_run.cc progress_view.cc run_weights.cc training_client.cc
  LINKS local_cluster storage)

swarmflow_program(swarmctl
  SOURCES cluster_commands.cc main.cc output.cc train_check.cc train_commands.cc workflow_commands.cc
  LINKS common_cli train_tools)
