swarmflow_program(swarmflow-demo SOURCES main.cc LINKS common_cli train_tools)
