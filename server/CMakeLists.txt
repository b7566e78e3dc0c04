# Needs neither gRPC nor PostgreSQL, so the test environment and the simulation run it too.
swarmflow_library(engine
  SOURCES api/obstacles.cc api/queue_views.cc api/worker_port.cc cluster/cluster_view.cc cluster/router.cc engine.cc
    history_host.cc matching_host.cc queue_calls.cc
  LINKS history matching)

if(SWARMFLOW_SDK_ONLY)
  return()
endif()

find_program(SWARMFLOW_INITDB initdb DOC "The PostgreSQL that `swarmflow-server dev` starts")
cmake_path(GET SWARMFLOW_INITDB PARENT_PATH postgres_directory)

swarmflow_library(private_postgres SOURCES postgres/private_postgres.cc postgres/unprivileged.cc LINKS common history_postgres)
target_compile_definitions(private_postgres PRIVATE SWARMFLOW_POSTGRES_BIN="${postgres_directory}")

file(GLOB_RECURSE assets CONFIGURE_DEPENDS web/assets/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${assets})
foreach(asset ${assets})
  file(READ ${asset} text)
  cmake_path(RELATIVE_PATH asset BASE_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/web/assets OUTPUT_VARIABLE name)
  string(APPEND literals "{\"${name}\", R\"asset(${text})asset\"},\n")
endforeach()
file(CONFIGURE OUTPUT web_assets.cc @ONLY CONTENT [[
#include "server/web/web_server.h"

std::span<const swarmflow::server::WebAsset> swarmflow::server::WebAssets() {
  static constexpr WebAsset kAll[] = {@literals@};
  return kAll;
}
]])

swarmflow_library(server PRECOMPILED grpc
  SOURCES api/access.cc api/api.cc api/call_interceptor.cc gauges.cc cluster/grpc_network.cc cluster/membership.cc postgres/postgres_catalog.cc server.cc cluster/cluster_session.cc
    web/web_api.cc web/web_server.cc ${CMAKE_CURRENT_BINARY_DIR}/web_assets.cc
  LINKS common_http common_rpc engine engine_stubs gRPC::grpc++_reflection history_postgres)

swarmflow_program(swarmflow-server SOURCES main.cc LINKS common_cli private_postgres server)
