# Needs LibTorch and C++20 alone.
include(backends/libtorch/sources.cmake)
swarmflow_library(arithmetic PRECOMPILED torch SOURCES ${arithmetic_sources} LINKS model_shape)
swarmflow_public_headers(arithmetic)

# These two need neither LibTorch nor gRPC, so swarmctl can read checkpoints and data.
swarmflow_library(storage
  SOURCES storage/block_cache.cc storage/checkpoint.cc storage/digest.cc storage/roots.cc storage/run_folder.cc
    storage/s3_store.cc storage/safetensors.cc storage/sharing.cc storage/store.cc
  LINKS training_workflow OpenSSL::Crypto)
target_link_libraries(storage PRIVATE aws-cpp-sdk-s3 aws-cpp-sdk-identity-management aws-cpp-sdk-sts aws-cpp-sdk-core)

swarmflow_library(data
  SOURCES data/tokenizers/bpe.cc data/corpus.cc formats/export.cc formats/huggingface.cc data/reading.cc data/run_data.cc
    data/sources.cc formats/step_log.cc formats/tensorboard.cc formats/weights_record.cc data/token_file.cc data/tokenizers/tokenizer.cc data/tokenizers/unicode.cc data/tokenizers/word_splitter.cc
  LINKS storage)
target_link_libraries(data PRIVATE Crc32c::crc32c PCRE2::8BIT utf8proc::utf8proc)

swarmflow_library(stages PRECOMPILED grpc
  SOURCES stage/fault_point.cc worker/generate.cc transport/grpc_transport.cc stage/held_layers.cc stage/hosted_run.cc stage/layer_loader.cc
    worker/machine.cc worker/run_activities.cc worker/run_gauges.cc stage/stage_host.cc stage/stage_runner.cc stage/stage_work.cc
  LINKS arithmetic data swarmflow::sdk training tensor_stubs)

swarmflow_library(worker SOURCES worker/sessions.cc worker/worker_program.cc LINKS common_cli stages torch)
add_library(swarmflow::worker ALIAS worker)
swarmflow_program(swarmflow-worker PRECOMPILED torch SOURCES worker/main.cc LINKS worker)

# examples/llama is also a project of its own, which builds against the installed libraries.
swarmflow_program(llama-worker PRECOMPILED torch SOURCES examples/llama/llama.cc LINKS worker)

swarmflow_library(training SOURCES client/config_file.cc client/training.cc client/training_client.cc LINKS data sdk)
add_library(swarmflow::training ALIAS training)
