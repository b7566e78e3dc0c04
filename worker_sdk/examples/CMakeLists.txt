# hello/ is a project of its own, which builds against the installed SDK.
swarmflow_library(examples SOURCES actor.cc approval.cc saga.cc sweep.cc LINKS swarmflow::sdk swarmflow::training)
swarmflow_program(swarmflow-example SOURCES main.cc LINKS examples)
