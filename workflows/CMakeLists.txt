swarmflow_library(training_workflow
  SOURCES
    checkpoints/catalog.cc checkpoints/checkpointer.cc checkpoints/reading.cc
    islands/sync_schedule.cc islands/synchronizer.cc
    operator/steering.cc
    placement/listing.cc placement/pipeline_cut.cc placement/placer.cc placement/plan.cc placement/planner.cc
    placement/rebalancer.cc placement/stage_memory.cc placement/step_time.cc placement/zones.cc
    recovery/fault.cc recovery/policy.cc recovery/recovery.cc
    reporting/chart.cc reporting/metrics_log.cc reporting/progress.cc
    state/migration.cc state/run_state.cc state/saved_run.cc state/settings.cc
    steps/lanes.cc steps/recipes.cc steps/step_result.cc steps/stepper.cc steps/weights.cc
    workers/activity_batch.cc workers/discovery.cc workers/links.cc workers/preparation.cc workers/probation.cc workers/worker_pool.cc
    run.cc supervisor.cc swarm.cc train.cc
  LINKS training_sdk)
swarmflow_public_headers(training_workflow)

swarmflow_library(training_examples SOURCES examples/sweep.cc LINKS examples swarmflow::training)
swarmflow_program(swarmflow-example SOURCES examples/main.cc LINKS training_examples)
