# The backend as a shared library, with LibTorch and a C++20 compiler alone. swarmflow-build-backend builds this.
cmake_minimum_required(VERSION 3.20)
project(swarmflow-backend LANGUAGES CXX)

set(SWARMFLOW_MODELS "" CACHE STRING "The sources of a worker with custom models")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

get_filename_component(root ${CMAKE_CURRENT_SOURCE_DIR}/../../../.. ABSOLUTE)
list(APPEND CMAKE_MODULE_PATH ${root}/cmake)
find_package(LibTorch REQUIRED)
find_package(Threads REQUIRED)
include(${root}/activities/backends/cpu/sources.cmake)
include(${root}/activities/backends/libtorch/sources.cmake)

add_library(backend MODULE entry.cc ${libtorch_backend_sources} ${cpu_kernel_sources} ${root}/activities/backends/backend.cc
  ${SWARMFLOW_MODELS})
# Most of the time goes into LibTorch's headers, so they are read for many files at once.
set_target_properties(backend PROPERTIES PREFIX "" UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
if(SWARMFLOW_MODELS)
  set_source_files_properties(${SWARMFLOW_MODELS} PROPERTIES COMPILE_DEFINITIONS main=SwarmflowModelsMain)
endif()
target_compile_options(backend PRIVATE -O2 -DNDEBUG -ffp-contract=off)
target_include_directories(backend PRIVATE ${root} ${root}/activities/include ${root}/training_sdk/include)
target_link_libraries(backend PRIVATE torch Threads::Threads)
# Every symbol of ours must be found now. LibTorch's own may need the driver, or a newer C++ library.
target_link_options(backend PRIVATE LINKER:--no-undefined LINKER:--allow-shlib-undefined)
