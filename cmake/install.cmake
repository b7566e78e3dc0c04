# `cmake --install` gives the programs, and find_package(swarmflow).

# The first four are public. The rest are what they link, under names that may change.
set(libraries sdk testing training worker
  backend common common_cli common_http common_rpc data engine engine_messages engine_stubs history history_memory
  libtorch_backend matching sdk_core stage_host stage_messages storage tensor_stubs training_headers training_sdk
  training_workflow worker_program)
set(programs swarmflow-server swarmflow-stage-host swarmflow-worker swarmctl)

foreach(library ${libraries})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME swarmflow_${library})
endforeach()
set_target_properties(${programs} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${programs} COMPONENT programs)
install(TARGETS ${libraries} EXPORT swarmflow ARCHIVE DESTINATION lib)
include(cmake/package_config.cmake)
install(FILES cmake/FindLibTorch.cmake DESTINATION lib/cmake/swarmflow)

swarmflow_python_programs(installed [[$SWARMFLOW_PROGRAMS/../share/swarmflow/python]])
install(PROGRAMS ${PROJECT_BINARY_DIR}/installed/swarmflow-check-host ${PROJECT_BINARY_DIR}/installed/swarmflow-data
  DESTINATION bin COMPONENT programs)
install(DIRECTORY python/src/swarmflow/data python/src/swarmflow/host DESTINATION share/swarmflow/python/swarmflow COMPONENT programs
  PATTERN __pycache__ EXCLUDE)
install(FILES python/src/swarmflow/__init__.py DESTINATION share/swarmflow/python/swarmflow COMPONENT programs)
install(PROGRAMS deploy/make-credentials.sh DESTINATION share/swarmflow COMPONENT programs)
install(DIRECTORY configs DESTINATION share/swarmflow COMPONENT programs)
