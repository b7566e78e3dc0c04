swarmflow_library(training_sdk SOURCES config_json.cc messages.cc progress.cc LINKS model_shape sdk_core stage_messages)

add_library(model_shape STATIC ../activities/backends/libtorch/models/model_shape.cc)
target_link_libraries(model_shape PRIVATE $<BUILD_LOCAL_INTERFACE:swarmflow_options>)
swarmflow_public_headers(model_shape)
