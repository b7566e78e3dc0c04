# With SWARMFLOW_SDK_ONLY: swarmflow::sdk and swarmflow::testing as one shared library. It exports only our own
# names, so a program needs neither the headers of what it links, nor the compiler that built it.
add_library(shared_sdk SHARED $<TARGET_OBJECTS:sdk> $<TARGET_OBJECTS:sdk_core> $<TARGET_OBJECTS:testing>)
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: _ZN9swarmflow*; _ZNK9swarmflow*; _ZT?N9swarmflow*; local: *; };\n")
target_link_libraries(shared_sdk PUBLIC nlohmann_json::nlohmann_json PRIVATE testing)
target_link_options(shared_sdk PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map LINKER:--as-needed LINKER:-z,defs)
# An older GCC links with its own libstdc++, which lacks some of what the library finds in the environment's when it runs.
target_link_options(shared_sdk INTERFACE LINKER:--allow-shlib-undefined)
target_include_directories(shared_sdk INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(shared_sdk INTERFACE cxx_std_23)
set_target_properties(shared_sdk PROPERTIES OUTPUT_NAME swarmflow EXPORT_NAME sdk VERSION ${PROJECT_VERSION})

install(TARGETS shared_sdk EXPORT swarmflow LIBRARY DESTINATION lib)
include(cmake/package_config.cmake)
