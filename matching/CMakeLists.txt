swarmflow_library(matching
  SOURCES fair_queue.cc isolation.cc routing.cc service.cc session.cc task_queues.cc LINKS common engine_messages)
