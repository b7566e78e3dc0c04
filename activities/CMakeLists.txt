# The interface that backends implement, and the CPU's arithmetic, need the standard library alone.
include(backends/cpu/sources.cmake)
add_library(backend STATIC backends/backend.cc ${cpu_kernel_sources})
target_link_libraries(backend PUBLIC training_headers PRIVATE $<BUILD_LOCAL_INTERFACE:swarmflow_options>)

include(backends/libtorch/sources.cmake)
swarmflow_library(libtorch_backend PRECOMPILED torch SOURCES ${libtorch_backend_sources} LINKS backend)
swarmflow_public_headers(libtorch_backend)
swarmflow_exact_arithmetic(backend libtorch_backend)

swarmflow_library(child_backend SOURCES backends/child/backend_process.cc backends/child/child_backend.cc
  LINKS backend training_sdk)

# These two need neither a backend nor gRPC, so swarmctl can read checkpoints and data.
swarmflow_library(storage
  SOURCES storage/block_cache.cc storage/checkpoint.cc storage/digest.cc storage/initial_weights.cc storage/roots.cc storage/run_folder.cc
    storage/s3_store.cc storage/safetensors.cc storage/sharing.cc storage/store.cc
  LINKS training_sdk OpenSSL::Crypto)
target_link_libraries(storage PRIVATE aws-cpp-sdk-s3 aws-cpp-sdk-identity-management aws-cpp-sdk-sts aws-cpp-sdk-core)

swarmflow_library(data
  SOURCES
    data/corpus.cc data/data_program.cc data/example_file.cc data/hub.cc data/reading.cc data/run_data.cc data/sources.cc
    data/spool.cc data/token_file.cc data/tokenizers/tokenizer.cc data/tokenizers/unicode.cc data/weights_record.cc
    formats/export.cc formats/huggingface/folders.cc formats/huggingface/import.cc formats/huggingface/layout.cc
    formats/huggingface/model_config.cc formats/step_log.cc formats/tensorboard.cc
  LINKS storage)
target_link_libraries(data PRIVATE Crc32c::crc32c utf8proc::utf8proc)

# All that a user's program needs for training: the loop's API, and what a client does with a run's files.
swarmflow_library(training SOURCES client/config_file.cc client/training.cc client/training_client.cc
  LINKS data sdk training_workflow)
add_library(swarmflow::training ALIAS training)

swarmflow_library(stage_host PRECOMPILED grpc
  SOURCES
    stage/failures.cc stage/fault_point.cc stage/held_layers.cc stage/hosted_run.cc stage/layer_loader.cc stage/layer_snapshot.cc stage/stage_host.cc
    stage/stage_runner.cc stage/stage_work.cc stage/exchange/gradient_exchange.cc stage/exchange/step_sums.cc
    stage/islands/outer_exchange.cc stage/islands/outer_files.cc stage/islands/outer_optimizer.cc stage/islands/outer_wire.cc
    transport/grpc_peer.cc transport/grpc_transport.cc
    worker/check/arithmetic_check.cc worker/evaluate.cc worker/generate.cc worker/machine.cc worker/preparation.cc
    worker/run_activities.cc worker/run_gauges.cc worker/check/solo_trainer.cc
  LINKS backend tensor_stubs training)
target_link_libraries(stage_host PRIVATE Crc32c::crc32c)
swarmflow_exact_arithmetic(stage_host)
swarmflow_library(worker_program SOURCES worker/sessions.cc worker/worker_program.cc LINKS common_cli stage_host)
swarmflow_program(swarmflow-stage-host SOURCES worker/host_main.cc LINKS child_backend worker_program)
swarmflow_program(swarmflow-torch-worker SOURCES worker/module_main.cc LINKS worker_program ${CMAKE_DL_LIBS})

swarmflow_library(worker PRECOMPILED torch SOURCES worker/torch_worker.cc LINKS libtorch_backend torch worker_program)
add_library(swarmflow::worker ALIAS worker)
swarmflow_program(swarmflow-worker PRECOMPILED torch SOURCES worker/main.cc LINKS worker)

# examples/parallel is also a project of its own, which builds against the installed libraries.
swarmflow_program(parallel-worker PRECOMPILED torch SOURCES examples/parallel/parallel.cc LINKS worker)
