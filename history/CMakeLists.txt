swarmflow_library(history
  SOURCES
    machine/operations/activities.cc machine/commands.cc machine/operations/cron.cc machine/describe.cc machine/lifecycle.cc
    machine/operations/messages.cc machine/offers.cc machine/reset.cc machine/operations/retry.cc machine/run.cc machine/operations/timers.cc
    machine/transition.cc machine/validate.cc machine/workflow_task.cc
    cache/backlog.cc cache/committer.cc cache/eviction.cc handlers/mutations.cc cache/outbox.cc handlers/queries.cc handlers/reads.cc handlers/requests.cc handlers/schedules.cc service.cc handlers/tasks.cc
    handlers/updates.cc cache/workflows.cc
  LINKS common engine_messages)

swarmflow_library(history_memory SOURCES memory/store.cc LINKS history)

swarmflow_library(history_postgres
  SOURCES
    postgres/commit.cc postgres/database_thread.cc postgres/list.cc postgres/schema.cc postgres/store.cc
  LINKS history migrations libpqxx::pqxx)
