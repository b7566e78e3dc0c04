# This half does no I/O.
swarmflow_library(sdk_core
  SOURCES
    client/client.cc client/codec.cc client/connection.cc client/convert.cc client/describe.cc client/event_json.cc
    client/incidents.cc client/schedules.cc client/task_queues.cc
    runtime/determinism.cc runtime/failure.cc runtime/future.cc runtime/operations.cc runtime/payload.cc runtime/replay.cc
    runtime/runtime.cc runtime/semaphore.cc runtime/unawaited.cc runtime/workflow.cc
    worker/activity.cc worker/held_tasks.cc worker/local_attempts.cc worker/registry.cc worker/thread_pool.cc
    worker/workflow_cache.cc worker/workflow_threads.cc
  LINKS common engine_messages nlohmann_json::nlohmann_json)
swarmflow_public_headers(sdk_core)

swarmflow_library(sdk PRECOMPILED grpc
  SOURCES client/grpc_connection.cc worker/worker.cc worker/worker_session.cc
  LINKS common_http common_rpc engine_stubs sdk_core)
add_library(swarmflow::sdk ALIAS sdk)

swarmflow_library(testing SOURCES testing/environment.cc testing/replay_check.cc LINKS engine history_memory sdk)
add_library(swarmflow::testing ALIAS testing)
