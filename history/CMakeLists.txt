swarmflow_library(history
  SOURCES
    cache/backlog.cc cache/committer.cc cache/eviction.cc cache/outbox.cc cache/workflows.cc
    handlers/bulk_operations.cc handlers/deliveries.cc handlers/mutations.cc handlers/queries.cc handlers/reads.cc
    handlers/requests.cc handlers/schedules.cc handlers/tasks.cc handlers/updates.cc
    machine/commands.cc machine/describe.cc machine/lifecycle.cc machine/offers.cc machine/reset.cc machine/run.cc
    machine/transition.cc machine/validate.cc machine/workflow_task.cc
    machine/operations/activities.cc machine/operations/attempts.cc machine/operations/crashes.cc machine/operations/cron.cc
    machine/operations/messages.cc machine/operations/retry.cc machine/operations/steering.cc machine/operations/timers.cc
    service.cc
  LINKS common engine_messages)

swarmflow_library(history_memory SOURCES memory/filter.cc memory/store.cc LINKS history)

if(SWARMFLOW_SDK_ONLY)
  return()
endif()

swarmflow_library(history_postgres
  SOURCES
    postgres/commit.cc postgres/database_thread.cc postgres/list.cc postgres/schema.cc postgres/store.cc
  LINKS history migrations libpqxx::pqxx)
