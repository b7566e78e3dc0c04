swarmflow_library(training SOURCES config_file.cc training.cc training_client.cc LINKS data sdk)
swarmflow_public_headers(training)
add_library(swarmflow::training ALIAS training)
