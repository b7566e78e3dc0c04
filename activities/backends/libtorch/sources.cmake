# For the project's build, and for the one in module/ that needs LibTorch alone.
set(libtorch_backend_sources
  allocator.cc device.cc device_copies.cc gradient_sum.cc torch_backend.cc torch_layer_state.cc torch_stage.cc wire.cc
  models/custom.cc models/custom_probe.cc models/custom_trace.cc models/gpt2.cc models/layer.cc models/llama.cc models/pass.cc
  models/reversible.cc
  operations/attention.cc operations/elementwise.cc operations/kernel_set.cc operations/linear.cc operations/loss.cc
  operations/parameter_gradients.cc operations/weight_casts.cc)
list(TRANSFORM libtorch_backend_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
