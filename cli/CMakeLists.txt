swarmflow_library(local_cluster SOURCES local_cluster.cc LINKS common swarmflow::sdk)

swarmflow_library(train_tools
  SOURCES data_progress.cc generate_text.cc local_folder.cc local_run.cc progress_view.cc LINKS local_cluster swarmflow::training)

swarmflow_program(swarmctl
  SOURCES
    cluster_commands.cc completion.cc data_commands.cc flags.cc main.cc output.cc schedule_commands.cc train_check.cc
    train_commands.cc train_metrics.cc train_steering.cc
    workflow_actions.cc workflow_commands.cc workflow_views.cc
  LINKS common_cli train_tools)
