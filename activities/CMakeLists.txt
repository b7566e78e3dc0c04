# Needs LibTorch and C++20 alone.
include(arithmetic/sources.cmake)
swarmflow_library(arithmetic PRECOMPILED torch SOURCES ${arithmetic_sources} LINKS model_shape)
swarmflow_public_headers(arithmetic)

# These two need neither LibTorch nor gRPC, so swarmctl can read checkpoints and data.
swarmflow_library(storage
  SOURCES storage/block_cache.cc storage/checkpoint.cc storage/digest.cc storage/roots.cc storage/run_folder.cc
    storage/s3_store.cc storage/safetensors.cc storage/sharing.cc storage/store.cc
  LINKS training_workflow OpenSSL::Crypto)
target_link_libraries(storage PRIVATE aws-cpp-sdk-s3 aws-cpp-sdk-identity-management aws-cpp-sdk-sts aws-cpp-sdk-core)

swarmflow_library(data
  SOURCES data/bpe.cc data/corpus.cc data/export.cc data/huggingface.cc data/reading.cc data/run_data.cc
    data/sources.cc data/step_log.cc data/tensorboard.cc data/weights_record.cc data/token_file.cc data/tokenizer.cc data/unicode.cc data/word_splitter.cc
  LINKS storage)
target_link_libraries(data PRIVATE Crc32c::crc32c PCRE2::8BIT utf8proc::utf8proc)

swarmflow_library(stages PRECOMPILED grpc
  SOURCES fault_point.cc generate.cc grpc_transport.cc held_layers.cc hosted_run.cc layer_loader.cc
    machine.cc run_activities.cc run_gauges.cc stage_host.cc stage_runner.cc stage_work.cc
  LINKS arithmetic data swarmflow::sdk training tensor_stubs)

swarmflow_library(worker SOURCES sessions.cc worker_program.cc LINKS common_cli stages torch)
add_library(swarmflow::worker ALIAS worker)
swarmflow_program(swarmflow-worker PRECOMPILED torch SOURCES main.cc LINKS worker)

# examples/llama is also a project of its own, which builds against the installed libraries.
swarmflow_program(llama-worker PRECOMPILED torch SOURCES examples/llama/llama.cc LINKS worker)
