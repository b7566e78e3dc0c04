swarmflow_test(trainer_simulation 
  SOURCES checker.cc fake_stage.cc fake_worker.cc islands_test.cc reference.cc scenario.cc scenario_test.cc world.cc)
set_target_properties(trainer_simulation_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
