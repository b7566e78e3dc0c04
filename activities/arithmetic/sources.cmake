# For the project's build, and for the one in bench/device that needs LibTorch alone.
set(arithmetic_sources adam.cc custom.cc device.cc gpt2.cc gradient_sum.cc host.cc kernels.cc layer.cc layer_state.cc pass.cc
  parameter_gradients.cc reversible.cc stage.cc staging.cc wire.cc)
list(TRANSFORM arithmetic_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
