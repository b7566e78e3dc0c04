swarmflow_test(simulation
  SOURCES
    checker.cc clients.cc database.cc operator.cc server_node.cc simulation.cc simulation_test.cc stores.cc wires.cc
    worker_node.cc workload.cc world.cc)
set_target_properties(simulation_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
