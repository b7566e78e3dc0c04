# Needs LibTorch alone.
swarmflow_library(arithmetic PRECOMPILED torch
  SOURCES
    arithmetic/adam.cc arithmetic/gradient_sum.cc arithmetic/host.cc arithmetic/layer.cc
    arithmetic/reversible.cc arithmetic/stage.cc arithmetic/wire.cc
  LINKS model_shape)

# Needs neither LibTorch nor gRPC, so swarmctl can read checkpoints.
swarmflow_library(storage
  SOURCES storage/checkpoint.cc storage/corpus.cc storage/digest.cc storage/export.cc storage/roots.cc
    storage/run_folder.cc storage/safetensors.cc
  LINKS training_workflow OpenSSL::Crypto)

swarmflow_library(stages PRECOMPILED grpc
  SOURCES fault_point.cc generate.cc grpc_transport.cc held_stage.cc run_activities.cc run_gauges.cc
    stage_host.cc stage_runner.cc
  LINKS arithmetic storage swarmflow::sdk training tensor_stubs)

swarmflow_program(swarmflow-worker SOURCES main.cc LINKS common_cli stages)
