# Backends need only these headers, and so neither the SDK nor Protobuf.
add_library(training_headers INTERFACE)
target_include_directories(training_headers INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
install(DIRECTORY include/ DESTINATION include)

swarmflow_library(training_sdk SOURCES config_json.cc config_keys.cc manifest_proto.cc messages.cc progress.cc runs.cc schedule.cc
  LINKS sdk_core stage_messages training_headers)
swarmflow_exact_arithmetic(training_sdk)
