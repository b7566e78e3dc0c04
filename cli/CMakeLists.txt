swarmflow_library(local_cluster SOURCES local/local_cluster.cc LINKS common swarmflow::sdk)

swarmflow_library(train_tools
  SOURCES output/data_progress.cc train/generate_text.cc local/local_folder.cc local/local_run.cc output/progress_view.cc LINKS local_cluster swarmflow::training)

swarmflow_program(swarmctl
  SOURCES
    engine/cluster_commands.cc completion.cc train/data_commands.cc flags.cc main.cc output/output.cc engine/schedule_commands.cc train/train_check.cc
    train/train_commands.cc train/train_flags.cc train/train_metrics.cc train/train_results.cc train/train_steering.cc train/worker_count.cc
    engine/activity_commands.cc engine/build_commands.cc engine/bulk_commands.cc engine/queue_commands.cc
    engine/workflow_actions.cc engine/workflow_commands.cc engine/workflow_views.cc
  LINKS common_cli train_tools)
