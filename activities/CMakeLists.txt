# Needs LibTorch alone.
swarmflow_library(arithmetic PRECOMPILED torch
  SOURCES
    arithmetic/adam.cc arithmetic/gradient_sum.cc arithmetic/host.cc arithmetic/layer.cc
    arithmetic/layer_state.cc arithmetic/reversible.cc arithmetic/stage.cc arithmetic/wire.cc
  LINKS model_shape)

# Needs neither LibTorch nor gRPC, so swarmctl can read checkpoints.
swarmflow_library(storage
  SOURCES machine.cc storage/block_cache.cc storage/checkpoint.cc storage/corpus.cc storage/digest.cc storage/export.cc
    storage/roots.cc storage/run_folder.cc storage/s3_store.cc storage/safetensors.cc storage/store.cc
  LINKS training_workflow OpenSSL::Crypto)
target_link_libraries(storage PRIVATE aws-cpp-sdk-s3 aws-cpp-sdk-core)

swarmflow_library(stages PRECOMPILED grpc
  SOURCES fault_point.cc generate.cc grpc_transport.cc held_layers.cc hosted_run.cc layer_loader.cc
    run_activities.cc run_gauges.cc stage_host.cc stage_runner.cc stage_work.cc
  LINKS arithmetic storage swarmflow::sdk training tensor_stubs)

swarmflow_program(swarmflow-worker SOURCES main.cc LINKS common_cli stages)
