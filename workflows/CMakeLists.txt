swarmflow_library(training_workflow
  SOURCES
    checkpoints/catalog.cc checkpoints/checkpointer.cc checkpoints/reading.cc operator/steering.cc
    placement/pipeline_cut.cc placement/placer.cc placement/planner.cc placement/rebalancer.cc recovery/recovery.cc
    reporting/chart.cc reporting/metrics_log.cc state/ledger.cc state/migration.cc state/saved_run.cc
    steps/step_result.cc train.cc workers/activity_batch.cc workers/discovery.cc workers/probation.cc
    workers/worker_pool.cc
  LINKS training_sdk)

swarmflow_library(training_examples SOURCES examples/sweep.cc LINKS examples swarmflow::training)
swarmflow_program(swarmflow-example SOURCES examples/main.cc LINKS training_examples)
