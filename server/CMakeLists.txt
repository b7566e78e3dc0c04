find_program(SWARMFLOW_INITDB initdb DOC "The PostgreSQL that `swarmflow-server dev` starts")
cmake_path(GET SWARMFLOW_INITDB PARENT_PATH postgres_directory)

swarmflow_library(private_postgres SOURCES private_postgres.cc unprivileged.cc LINKS common history_postgres)
target_compile_definitions(private_postgres PRIVATE SWARMFLOW_POSTGRES_BIN="${postgres_directory}")

swarmflow_library(engine SOURCES engine.cc obstacles.cc LINKS history matching)

swarmflow_library(server PRECOMPILED grpc
  SOURCES api.cc postgres_catalog.cc server.cc worker_stream.cc
  LINKS common_rpc engine engine_stubs history_postgres)

swarmflow_program(swarmflow-server SOURCES main.cc LINKS common_cli private_postgres server)
