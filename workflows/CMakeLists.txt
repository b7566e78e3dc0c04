# The model's shape needs only the standard library, because the arithmetic builds on it.
add_library(model_shape STATIC model_shape.cc)
target_link_libraries(model_shape PRIVATE $<BUILD_LOCAL_INTERFACE:swarmflow_options>)
swarmflow_public_headers(model_shape)

swarmflow_library(training_workflow
  SOURCES
    chart.cc checkpoint_catalog.cc checkpoint_reading.cc checkpointer.cc config_json.cc decide.cc journal.cc ledger.cc
    messages.cc migration.cc mover.cc pipeline_cut.cc placement.cc placer.cc probation.cc progress.cc recovery.cc
    recruiter.cc roster.cc round.cc saved_run.cc steering.cc trainer.cc
  LINKS model_shape sdk_core stage_messages)
