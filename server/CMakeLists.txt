find_program(SWARMFLOW_INITDB initdb DOC "The PostgreSQL that `swarmflow-server dev` starts")
cmake_path(GET SWARMFLOW_INITDB PARENT_PATH postgres_directory)

swarmflow_library(private_postgres SOURCES private_postgres.cc unprivileged.cc LINKS common history_postgres)
target_compile_definitions(private_postgres PRIVATE SWARMFLOW_POSTGRES_BIN="${postgres_directory}")

# Needs neither gRPC nor PostgreSQL, so the test environment and the simulation run it too.
swarmflow_library(engine
  SOURCES cluster_view.cc engine.cc history_host.cc matching_host.cc obstacles.cc router.cc worker_port.cc
  LINKS history matching)

file(GLOB assets CONFIGURE_DEPENDS web/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${assets})
foreach(asset ${assets})
  file(READ ${asset} text)
  cmake_path(GET asset FILENAME name)
  string(APPEND literals "{\"${name}\", R\"asset(${text})asset\"},\n")
endforeach()
file(CONFIGURE OUTPUT web_assets.cc @ONLY CONTENT [[
#include "server/web_server.h"

std::span<const swarmflow::server::WebAsset> swarmflow::server::WebAssets() {
  static constexpr WebAsset kAll[] = {@literals@};
  return kAll;
}
]])

swarmflow_library(server PRECOMPILED grpc
  SOURCES access.cc api.cc gate.cc gauges.cc grpc_network.cc membership.cc postgres_catalog.cc server.cc term.cc
    web_api.cc web_server.cc ${CMAKE_CURRENT_BINARY_DIR}/web_assets.cc
  LINKS common_http common_rpc engine engine_stubs gRPC::grpc++_reflection history_postgres)

swarmflow_program(swarmflow-server SOURCES main.cc LINKS common_cli private_postgres server)
