# Installs what find_package(swarmflow) reads, for the targets in the export set `swarmflow`.
include(CMakePackageConfigHelpers)

install(EXPORT swarmflow NAMESPACE swarmflow:: FILE swarmflow-targets.cmake DESTINATION lib/cmake/swarmflow)
configure_file(cmake/swarmflow-config.cmake.in swarmflow-config.cmake @ONLY)
write_basic_package_version_file(swarmflow-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/swarmflow-config.cmake ${PROJECT_BINARY_DIR}/swarmflow-config-version.cmake
  DESTINATION lib/cmake/swarmflow)
