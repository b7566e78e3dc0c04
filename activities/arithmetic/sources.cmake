# For the project's build, and for the one in bench/device that needs LibTorch alone.
set(arithmetic_sources adam.cc device.cc gradient_sum.cc host.cc layer.cc layer_state.cc reversible.cc stage.cc staging.cc
  wire.cc)
list(TRANSFORM arithmetic_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
