# Defines the target `torch`, for the CPU or for CUDA as the LibTorch that is found. Its own CMake package would
# want the CUDA toolkit, and we compile no kernels. LibTorch_ROOT may name the folder of PyTorch's Python package.
find_path(LibTorch_INCLUDE_DIR ATen/ATen.h)
find_library(LibTorch_CPU torch_cpu)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch REQUIRED_VARS LibTorch_CPU LibTorch_INCLUDE_DIR)
if(NOT LibTorch_FOUND)
  return()
endif()

cmake_path(GET LibTorch_CPU PARENT_PATH folder)
add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE ${LibTorch_INCLUDE_DIR} ${LibTorch_INCLUDE_DIR}/torch/csrc/api/include)
target_link_libraries(torch INTERFACE ${LibTorch_CPU} ${folder}/libc10.so ${CMAKE_DL_LIBS})
if(EXISTS ${folder}/libtorch_cuda.so)
  # We name none of its symbols: it registers its kernels when it is loaded.
  target_link_libraries(torch INTERFACE "-Wl,--push-state,--no-as-needed,${folder}/libtorch_cuda.so,--pop-state")
endif()
