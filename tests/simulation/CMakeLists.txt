swarmflow_test(simulation
  SOURCES
    checker.cc clients.cc cluster/database.cc operator.cc cluster/server_node.cc simulation.cc simulation_test.cc cluster/stores.cc cluster/wires.cc
    worker_node.cc workload.cc world.cc)
set_target_properties(simulation_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
