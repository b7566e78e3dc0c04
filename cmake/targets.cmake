# How our libraries and programs are declared. Each names one precompiled header, by the heaviest
# library that it includes: core, grpc or torch.

add_library(swarmflow_options INTERFACE)
target_include_directories(swarmflow_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(swarmflow_options INTERFACE SWARMFLOW_VERSION="${PROJECT_VERSION}")
target_compile_options(swarmflow_options INTERFACE
  -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers
  # Without a time stamp in it, a rebuilt precompiled header still hits the compiler cache.
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
target_link_libraries(swarmflow_options INTERFACE Threads::Threads)

function(swarmflow_precompiled name)
  set(source ${PROJECT_BINARY_DIR}/precompiled_${name}.cc)
  file(CONFIGURE OUTPUT ${source} CONTENT "")
  add_library(precompiled_${name} OBJECT ${source})
  target_precompile_headers(precompiled_${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled_${name}.h)
  add_library(precompiled_${name}_uses INTERFACE)
  target_link_libraries(precompiled_${name}_uses INTERFACE swarmflow_options ${ARGN})
  target_link_libraries(precompiled_${name} PRIVATE precompiled_${name}_uses)
endfunction()

swarmflow_precompiled(core nlohmann_json::nlohmann_json spdlog::spdlog protobuf::libprotobuf)
swarmflow_precompiled(grpc precompiled_core_uses gRPC::grpc++)
if(TARGET torch)
  swarmflow_precompiled(torch torch)
endif()

function(swarmflow_configure name)
  cmake_parse_arguments(ARG "" "PRECOMPILED" "SOURCES;LINKS" ${ARGN})
  if(NOT ARG_PRECOMPILED)
    set(ARG_PRECOMPILED core)
  endif()
  target_sources(${name} PRIVATE ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC ${ARG_LINKS} PRIVATE $<BUILD_LOCAL_INTERFACE:precompiled_${ARG_PRECOMPILED}_uses>)
  target_precompile_headers(${name} REUSE_FROM precompiled_${ARG_PRECOMPILED})
endfunction()

# swarmflow_library(NAME [PRECOMPILED core|grpc|torch] SOURCES ... [LINKS ...])
function(swarmflow_library name)
  add_library(${name} STATIC)
  swarmflow_configure(${name} ${ARGN})
endfunction()

if(CMAKE_CXX_FLAGS MATCHES -fsanitize=thread)
  add_library(thread_sanitizer_edges OBJECT ${PROJECT_SOURCE_DIR}/cmake/thread_sanitizer_edges.cc)
  target_link_libraries(thread_sanitizer_edges PUBLIC gRPC::grpc++)
endif()

function(swarmflow_program name)
  add_executable(${name})
  swarmflow_configure(${name} ${ARGN})
  if(TARGET thread_sanitizer_edges)
    target_link_libraries(${name} PRIVATE thread_sanitizer_edges)
  endif()
endfunction()

# These compute what decides the weights, so no flag such as -march=native may fuse their multiplications and additions.
function(swarmflow_exact_arithmetic)
  foreach(name ${ARGN})
    target_compile_options(${name} PRIVATE -ffp-contract=off)
  endforeach()
endfunction()

# The current folder's include/ is the library's public API, and is installed.
function(swarmflow_public_headers name)
  target_include_directories(${name} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  target_compile_features(${name} PUBLIC cxx_std_23)
  install(DIRECTORY include/ DESTINATION include)
endfunction()

# Writes swarmflow-data and swarmflow-check-host into a folder of the build, for Python sources in PACKAGE_FOLDER.
function(swarmflow_python_programs folder package_folder)
  set(module swarmflow.data)
  set(python "\"${SWARMFLOW_DATA_PYTHON}\" -s -E")
  configure_file(${PROJECT_SOURCE_DIR}/cmake/python-program.in ${PROJECT_BINARY_DIR}/${folder}/swarmflow-data @ONLY)
  set(module swarmflow.host.check)
  set(python "\"\${SWARMFLOW_PYTHON:-${SWARMFLOW_DATA_PYTHON}}\"")
  configure_file(${PROJECT_SOURCE_DIR}/cmake/python-program.in ${PROJECT_BINARY_DIR}/${folder}/swarmflow-check-host @ONLY)
endfunction()
