#include "history/memory/filter.h"

namespace swarmflow::history {
namespace {

bool InSpan(std::int64_t time, std::int64_t from, std::int64_t before) {
  return (from == 0 && before == 0) || (time != 0 && time >= from && (before == 0 || time < before));
}

long double NumberOf(const pb::TypedValue& value) {
  return value.has_real() ? value.real()
                          : static_cast<long double>(value.has_integer() ? value.integer() : value.time_ms());
}

bool Holds(const pb::AttributeCondition& condition, const pb::RunSummary& run) {
  const auto found = run.typed_attributes().find(condition.key());
  if (found == run.typed_attributes().end() || found->second.has_time_ms() != condition.value().has_time_ms())
    return false;
  const auto order = NumberOf(found->second) <=> NumberOf(condition.value());
  return std::array{std::is_eq(order), std::is_lt(order), std::is_lteq(order), std::is_gt(order),
                    std::is_gteq(order)}
      .at(condition.comparison());
}

std::string WhyUnserved(const MemoryTables::StoredRun& run, const pb::UnservedRuns& unserved) {
  if (const auto found = unserved.by_run_id().find(run.row.summary.run_id());
      found != unserved.by_run_id().end())
    return found->second;
  for (const TaskClass& waits : run.backlog | std::views::keys) {
    for (const pb::UnservedRuns::Parked& parked : unserved.parked()) {
      if (parked.task_queue() == waits.queue.name && parked.workflow() == waits.queue.workflow &&
          parked.type() == waits.type && parked.build_id() == waits.build_id)
        return parked.reason();
    }
  }
  return "";
}

bool Matches(const pb::RunSummary& run, const pb::ListFilter& filter) {
  const auto allows = [](const std::string& wanted, const std::string& value) {
    return wanted.empty() || wanted == value;
  };
  const auto has = [&](const auto& attribute) {
    const auto found = run.attributes().find(attribute.first);
    return found != run.attributes().end() && found->second == attribute.second;
  };
  return (filter.statuses().empty() || std::ranges::contains(filter.statuses(), run.status())) &&
         allows(filter.workflow_id(), run.workflow_id()) &&
         run.workflow_id().starts_with(filter.id_prefix()) && run.workflow_id().contains(filter.id_part()) &&
         allows(filter.build_id(), run.build_id()) &&
         (!filter.stuck() || (run.status() == pb::RUN_STATUS_RUNNING && !run.stuck_reason().empty())) &&
         std::ranges::all_of(filter.conditions(),
                             [&](const auto& condition) { return Holds(condition, run); }) &&
         allows(filter.workflow_type(), run.workflow_type()) &&
         allows(filter.task_queue(), run.task_queue()) &&
         InSpan(run.start_time_ms(), filter.started_from_time_ms(), filter.started_before_time_ms()) &&
         InSpan(run.close_time_ms(), filter.closed_from_time_ms(), filter.closed_before_time_ms()) &&
         std::ranges::all_of(filter.attributes(), has);
}

}  // namespace

std::vector<pb::RunSummary> SelectRuns(const MemoryTables& tables, const std::string& space,
                                       const pb::ListFilter& filter) {
  std::vector<pb::RunSummary> runs;
  for (const auto& [run_id, run] : tables.runs) {
    if (run.key.space != space || (filter.newest() && tables.Find({run.key}) != &run)) continue;
    pb::RunSummary summary = run.row.summary;
    if (std::string reason = WhyUnserved(run, filter.unserved()); !reason.empty())
      summary.set_stuck_reason(std::move(reason));
    if (Matches(summary, filter)) runs.push_back(std::move(summary));
  }
  return runs;
}

}  // namespace swarmflow::history
