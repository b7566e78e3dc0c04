# For the project's build, and for the one in bench/device that needs LibTorch alone.
set(arithmetic_sources adam.cc allocator.cc device.cc device_copies.cc gradient_sum.cc layer_state.cc stage.cc wire.cc
  models/custom.cc models/gpt2.cc models/kernels.cc models/layer.cc models/parameter_gradients.cc models/pass.cc
  models/reversible.cc)
list(TRANSFORM arithmetic_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
