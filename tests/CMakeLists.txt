find_package(GTest CONFIG REQUIRED)
find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS api sdk exporters_in_memory)

swarmflow_library(test_support SOURCES support/support.cc support/training_support.cc
  LINKS GTest::gmock GTest::gmock_main swarmflow::testing train_tools)
target_compile_definitions(test_support PRIVATE
  SWARMFLOW_SOURCE_DIR="${PROJECT_SOURCE_DIR}" SWARMFLOW_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

# A program's tests share one server, so each program is one test to CTest.
function(swarmflow_test name)
  swarmflow_program(${name}_test ${ARGN})
  target_link_libraries(${name}_test PRIVATE test_support)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 1500)
endfunction()

swarmflow_test(unit
  SOURCES
    fuzz/parsers.cc unit/activity_machine_test.cc unit/config_test.cc unit/data_test.cc
    unit/environment_test.cc unit/examples_test.cc unit/histories_test.cc unit/matching_test.cc
    unit/fault_policy_test.cc unit/placement_test.cc unit/run_state_test.cc unit/replay_test.cc unit/run_machine_test.cc unit/storage_test.cc unit/text_test.cc
    unit/task_queues_test.cc unit/time_test.cc ${PROJECT_SOURCE_DIR}/activities/worker/machine.cc
  LINKS training_examples)
swarmflow_cpu_routines(wide kWideRoutines 16 -mavx2 -mfma)
swarmflow_test(arithmetic PRECOMPILED torch
  SOURCES arithmetic/digests_test.cc arithmetic/golden_test.cc arithmetic/gpu_path_test.cc arithmetic/kernels_test.cc
    arithmetic/outer_test.cc arithmetic/same_bits_test.cc
  LINKS libtorch_backend stage_host wide_routines)
swarmflow_test(sdk
  SOURCES
    sdk/activity_test.cc sdk/cancellation_test.cc sdk/children_test.cc sdk/deploys_test.cc sdk/exactness_test.cc
    sdk/fixture.cc sdk/incidents_test.cc sdk/interceptors_test.cc sdk/limits_test.cc sdk/local_test.cc sdk/loose_ends_test.cc
    sdk/start_test.cc sdk/updates_test.cc sdk/versioning_test.cc sdk/visibility_test.cc sdk/worker_test.cc
    sdk/workflow_test.cc
  LINKS opentelemetry-cpp::trace opentelemetry-cpp::in_memory_span_exporter)
swarmflow_test(cli SOURCES cli/commands_test.cc cli/examples_test.cc cli/operating_test.cc LINKS training_examples)
set_source_files_properties(cli/examples_test.cc PROPERTIES COMPILE_DEFINITIONS
  "SWARMFLOW_CMAKE=\"${CMAKE_COMMAND}\";SWARMFLOW_CXX=\"${CMAKE_CXX_COMPILER}\"")
swarmflow_test(server PRECOMPILED grpc
  SOURCES engine/crash_test.cc engine/database_test.cc engine/protocol_test.cc LINKS private_postgres server)
swarmflow_test(cluster PRECOMPILED grpc
  SOURCES
    cluster/accounts_test.cc cluster/database.cc cluster/deployment.cc cluster/fault_test.cc cluster/hosts.cc
    cluster/incidents_test.cc cluster/load.cc
    cluster/observing_test.cc cluster/s3_test.cc cluster/scale_test.cc cluster/security_test.cc
    cluster/sites_test.cc cluster/swarm_drill_test.cc cluster/upgrade_test.cc
  LINKS training_examples private_postgres server tensor_stubs)
swarmflow_program(ledger_worker SOURCES cluster/worker_main.cc LINKS swarmflow::sdk)
set_target_properties(ledger_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(cluster_test ledger_worker)
swarmflow_test(training SOURCES training/bad_input_test.cc training/cases_test.cc training/cli_test.cc training/device_test.cc
  training/local_test.cc training/models_test.cc)
swarmflow_test(store SOURCES store/fake_s3.cc store/quirks_test.cc LINKS common_http)
swarmflow_test(swarm SOURCES training/lost_work_test.cc training/processors_test.cc training/steering_test.cc training/swarm_test.cc)
swarmflow_test(fault SOURCES fuzz/parsers.cc training/fault_test.cc training/finetuning_test.cc training/islands_test.cc)
add_subdirectory(simulation)
add_subdirectory(trainer_simulation)

swarmflow_program(print_logits SOURCES oracles/print_logits.cc LINKS libtorch_backend stage_host)
swarmflow_program(page_worker SOURCES oracles/page/worker.cc LINKS sdk)
set_target_properties(page_worker print_logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The parsers are compiled again with libFuzzer's instrumentation, and take the place of the libraries' own.
set(parsers data/token_file.cc data/tokenizers/tokenizer.cc data/tokenizers/unicode.cc storage/safetensors.cc)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/activities/)
add_executable(fuzz EXCLUDE_FROM_ALL fuzz/main.cc fuzz/parsers.cc ${parsers})
target_compile_options(fuzz PRIVATE -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer,address,undefined)
target_link_libraries(fuzz PRIVATE data precompiled_core_uses)
set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# examples/parallel once more, with other code and the same parameters.
file(READ ${PROJECT_SOURCE_DIR}/activities/examples/parallel/parallel.cc parallel)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/activities/examples/parallel/parallel.cc)
string(REPLACE "+ 1e-5" "+ 1e-6" parallel "${parallel}")
file(CONFIGURE OUTPUT other_parallel.cc CONTENT "${parallel}" @ONLY)
swarmflow_program(other_parallel_worker PRECOMPILED torch SOURCES ${CMAKE_CURRENT_BINARY_DIR}/other_parallel.cc LINKS worker)
set_target_properties(other_parallel_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
swarmflow_program(faulty_device_worker PRECOMPILED torch SOURCES support/faulty_device_worker.cc LINKS worker)
set_target_properties(faulty_device_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(training_test faulty_device_worker other_parallel_worker parallel-worker)

# A program looks for it beside itself.
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/swarmflow-data ${CMAKE_CURRENT_BINARY_DIR}/swarmflow-data SYMBOLIC)
