# The arithmetic and its check, with LibTorch and a C++20 compiler alone. scripts/check-device.sh builds this.
cmake_minimum_required(VERSION 3.20)
project(swarmflow-check-device LANGUAGES CXX)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
list(APPEND CMAKE_MODULE_PATH ${root}/cmake)
find_package(LibTorch REQUIRED)
find_package(Threads REQUIRED)
include(${root}/activities/backends/cpu/sources.cmake)
include(${root}/activities/backends/libtorch/sources.cmake)

add_executable(swarmflow-check-device main.cc solo.cc ${cpu_kernel_sources} ${libtorch_backend_sources} ${root}/activities/backends/backend.cc)
set_target_properties(swarmflow-check-device PROPERTIES CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(swarmflow-check-device PRIVATE -O2 -ffp-contract=off)
target_include_directories(swarmflow-check-device PRIVATE ${root} ${root}/activities/include ${root}/training_sdk/include)
target_link_libraries(swarmflow-check-device PRIVATE torch Threads::Threads)
# LibTorch may bring a newer C++ library than the compiler's, which is then the one that is loaded.
target_link_options(swarmflow-check-device PRIVATE LINKER:--allow-shlib-undefined)
