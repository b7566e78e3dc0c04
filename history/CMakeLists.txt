swarmflow_library(history
  SOURCES
    machine/activities.cc machine/commands.cc machine/describe.cc machine/lifecycle.cc machine/retry.cc
    machine/run.cc machine/timers.cc machine/transition.cc machine/validate.cc machine/workflow_task.cc
    committer.cc queries.cc service.cc tasks.cc workflows.cc
  LINKS common engine_messages)

swarmflow_library(history_postgres
  SOURCES postgres/commit.cc postgres/lane.cc postgres/schema.cc postgres/shards.cc postgres/store.cc
  LINKS history migrations libpqxx::pqxx)
