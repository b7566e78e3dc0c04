# Needs LibTorch and C++20 alone.
include(arithmetic/sources.cmake)
swarmflow_library(arithmetic PRECOMPILED torch SOURCES ${arithmetic_sources} LINKS model_shape)

# Needs neither LibTorch nor gRPC, so swarmctl can read checkpoints.
swarmflow_library(storage
  SOURCES storage/block_cache.cc storage/checkpoint.cc storage/corpus.cc storage/digest.cc storage/export.cc
    storage/roots.cc storage/run_folder.cc storage/s3_store.cc storage/safetensors.cc storage/store.cc
  LINKS training_workflow OpenSSL::Crypto)
target_link_libraries(storage PRIVATE aws-cpp-sdk-s3 aws-cpp-sdk-core)

swarmflow_library(stages PRECOMPILED grpc
  SOURCES fault_point.cc generate.cc grpc_transport.cc held_layers.cc hosted_run.cc layer_loader.cc
    machine.cc run_activities.cc run_gauges.cc stage_host.cc stage_runner.cc stage_work.cc
  LINKS arithmetic storage swarmflow::sdk training tensor_stubs)

swarmflow_program(swarmflow-worker SOURCES main.cc sessions.cc LINKS common_cli stages)
