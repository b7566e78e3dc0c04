# This half does no I/O.
swarmflow_library(sdk_core
  SOURCES
    activity.cc client.cc client_describe.cc client_schedules.cc connection.cc convert.cc determinism.cc
    event_json.cc failure.cc future.cc held_tasks.cc loose_ends.cc operations.cc payload.cc registry.cc replay.cc runtime.cc
    semaphore.cc thread_pool.cc workflow.cc workflow_cache.cc workflow_threads.cc
  LINKS common engine_messages nlohmann_json::nlohmann_json)
swarmflow_public_headers(sdk_core)

swarmflow_library(sdk PRECOMPILED grpc
  SOURCES grpc_connection.cc worker.cc worker_session.cc
  LINKS common_rpc engine_stubs sdk_core)
add_library(swarmflow::sdk ALIAS sdk)

swarmflow_library(testing SOURCES testing/environment.cc testing/replay_check.cc LINKS engine history_memory sdk)
add_library(swarmflow::testing ALIAS testing)
