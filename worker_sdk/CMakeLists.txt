# Workflow code needs only this half, which does no I/O.
swarmflow_library(sdk_runtime
  SOURCES convert.cc failure.cc future.cc payload.cc replay.cc runtime.cc workflow.cc workflow_cache.cc
  LINKS common engine_messages nlohmann_json::nlohmann_json)
target_include_directories(sdk_runtime PUBLIC include)

swarmflow_library(sdk PRECOMPILED grpc
  SOURCES activity.cc client.cc connection.cc thread_pool.cc worker.cc worker_session.cc
  LINKS common_rpc engine_stubs sdk_runtime)
add_library(swarmflow::sdk ALIAS sdk)

swarmflow_program(swarmflow-example-checkout SOURCES examples/checkout.cc LINKS swarmflow::sdk)
