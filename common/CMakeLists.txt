swarmflow_library(common
  SOURCES net/accounts.cc net/address.cc check.cc net/credentials.cc files.cc json.cc log.cc metrics.cc
    process.cc random.cc program/stop_signal.cc text.cc loop/threaded_loop.cc time.cc
  LINKS absl::strings nlohmann_json::nlohmann_json OpenSSL::Crypto prometheus-cpp::core spdlog::spdlog)
swarmflow_library(common_rpc PRECOMPILED grpc SOURCES net/rpc.cc LINKS common gRPC::grpc++)
swarmflow_library(common_http SOURCES net/http.cc net/metrics_server.cc LINKS common OpenSSL::SSL)
target_include_directories(common_http SYSTEM PUBLIC $<BUILD_INTERFACE:${HTTPLIB_INCLUDE_DIR}>)

if(SWARMFLOW_SDK_ONLY)
  return()
endif()

swarmflow_library(common_cli SOURCES program/command_line.cc program/metrics_endpoint.cc program/operator_flags.cc LINKS common_http CLI11::CLI11)
# CLI11's implementation is compiled once, in program/command_line.cc.
target_compile_definitions(common_cli PUBLIC CLI11_COMPILE)
