swarmflow_library(history
  SOURCES
    machine/activities.cc machine/commands.cc machine/cron.cc machine/describe.cc machine/lifecycle.cc
    machine/messages.cc machine/offers.cc machine/reset.cc machine/retry.cc machine/run.cc machine/timers.cc
    machine/transition.cc machine/validate.cc machine/workflow_task.cc
    backlog.cc committer.cc eviction.cc mutations.cc outbox.cc queries.cc reads.cc requests.cc schedules.cc service.cc tasks.cc
    updates.cc workflows.cc
  LINKS common engine_messages)

swarmflow_library(history_memory SOURCES memory/store.cc LINKS history)

swarmflow_library(history_postgres
  SOURCES
    postgres/commit.cc postgres/lane.cc postgres/list.cc postgres/schema.cc postgres/store.cc
  LINKS history migrations libpqxx::pqxx)
