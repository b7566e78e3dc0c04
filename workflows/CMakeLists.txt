# The model's shape needs only the standard library, because the arithmetic builds on it.
add_library(model_shape STATIC model_shape.cc)
target_link_libraries(model_shape PUBLIC swarmflow_options)

swarmflow_library(training
  SOURCES config_json.cc decide.cc ledger.cc placement.cc progress.cc round.cc trainer.cc
  LINKS model_shape sdk_runtime stage_messages)
