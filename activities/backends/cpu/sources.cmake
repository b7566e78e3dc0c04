# For the project's build, and for the one in libtorch/module that needs LibTorch alone.

# Compiles simd/ for one instruction set, as the object library NAME_routines. WIDTH is that of a product's vectors, in floats.
function(swarmflow_cpu_routines name symbol width)
  add_library(${name}_routines OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/simd/routines.cc)
  target_include_directories(${name}_routines PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../..)
  target_compile_features(${name}_routines PRIVATE cxx_std_20)
  target_compile_definitions(${name}_routines PRIVATE
    SWARMFLOW_ISA=${name} SWARMFLOW_ISA_NAME="${name}" SWARMFLOW_ROUTINES=${symbol} SWARMFLOW_WIDTH=${width})
  target_compile_options(${name}_routines PRIVATE -O3 -march=x86-64 -mtune=haswell -ffp-contract=off -fno-math-errno -Wno-psabi ${ARGN})
endfunction()

swarmflow_cpu_routines(avx512 kAvx512Routines 16 -mavx512f -mavx512vl -mfma -mprefer-vector-width=512)
swarmflow_cpu_routines(avx2 kAvx2Routines 8 -mavx2 -mfma)
swarmflow_cpu_routines(sse2 kSse2Routines 4)

set(cpu_kernel_sources initial_values.cc kernels.cc threads.cc)
list(TRANSFORM cpu_kernel_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
list(APPEND cpu_kernel_sources $<TARGET_OBJECTS:avx512_routines> $<TARGET_OBJECTS:avx2_routines> $<TARGET_OBJECTS:sse2_routines>)
