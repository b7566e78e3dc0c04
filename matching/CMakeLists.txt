swarmflow_library(matching SOURCES service.cc session.cc task_queues.cc LINKS common engine_messages)
