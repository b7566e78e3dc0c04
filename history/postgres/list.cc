#include "history/postgres/list.h"

#include <pqxx/pqxx>

#include "history/postgres/fields.h"

namespace swarmflow::history {
namespace {

// A WHERE clause. Users' values only ever enter it as parameters.
class Conditions {
 public:
  Conditions(const std::string& space, const pb::ListFilter& filter) {
    Add("namespace = {}", space);
    const std::set<int> statuses(filter.statuses().begin(), filter.statuses().end());
    // Only a plain comparison lets the index give the order too.
    if (statuses.size() == 1) Add("status = {}", *statuses.begin());
    if (statuses.size() > 1) Add("status = ANY ({})", std::vector(statuses.begin(), statuses.end()));
    if (!filter.workflow_id().empty()) Add("workflow_id = {}", filter.workflow_id());
    if (!filter.workflow_type().empty()) Add("workflow_type = {}", filter.workflow_type());
    // This condition enables the partial index runs_by_start. It is left out where that index would tempt the
    // planner away from a better one.
    if (statuses.size() != 1 && filter.workflow_type().empty()) text_ += " AND shard >= 0";
    if (!filter.task_queue().empty()) Add("task_queue = {}", filter.task_queue());
    if (filter.started_from_time_ms() != 0) Add("start_ms >= {}", filter.started_from_time_ms());
    if (filter.started_before_time_ms() != 0) Add("start_ms < {}", filter.started_before_time_ms());
    if (filter.closed_from_time_ms() != 0)
      Add("close_ms > 0 AND close_ms >= {}", filter.closed_from_time_ms());
    if (filter.closed_before_time_ms() != 0)
      Add("close_ms > 0 AND close_ms < {}", filter.closed_before_time_ms());
    if (!filter.attributes().empty()) Add("attributes @> {}", AttributesJson(filter.attributes()));
    // For these filters, an index finds the runs sooner but not in order, so the plan may sort.
    may_sort_ = statuses.size() > 1 || !filter.workflow_id().empty() || !filter.attributes().empty() ||
                filter.closed_from_time_ms() != 0 || filter.closed_before_time_ms() != 0;
  }

  template <class T>
  std::string Bind(const T& value) {
    parameters_.append(value);
    return std::format("${}", parameters_.size());
  }

  template <class T>
  void Add(std::format_string<std::string> condition, const T& value) {
    text_ += (text_.empty() ? "" : " AND ") + std::format(condition, Bind(value));
  }

  pqxx::result Select(Connection& connection, std::string_view columns, std::string_view rest) const {
    pqxx::read_transaction transaction(connection.Raw());
    // The best plan depends on the values: an attribute may match one run, or most. But after a burst of runs
    // the statistics are stale, and would have every match sorted for each page.
    transaction.exec(
        std::format("SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_seqscan = on; SET LOCAL "
                    "enable_sort = {}",
                    may_sort_));
    return transaction.exec(std::format("SELECT {} FROM swarmflow.runs WHERE {} {}", columns, text_, rest),
                            parameters_);
  }

 private:
  std::string text_;
  pqxx::params parameters_;
  bool may_sort_;
};

}  // namespace

std::vector<pb::RunSummary> ListRuns(Connection& connection, const std::string& space,
                                     const pb::ListFilter& filter, const std::optional<ListPosition>& before,
                                     std::uint32_t count) {
  Conditions conditions(space, filter);
  std::string rest = std::format("ORDER BY start_ms DESC, run_id DESC LIMIT {}", count);
  if (before) {
    const std::string time = conditions.Bind(before->start_time_ms);
    rest = std::format("AND (start_ms, run_id) < ({}, {}) {}", time, conditions.Bind(before->run_id), rest);
  }
  std::vector<pb::RunSummary> runs;
  for (const auto& row : conditions.Select(
           connection,
           "workflow_id, run_id, workflow_type, task_queue, status, start_ms, close_ms, attributes", rest)) {
    pb::RunSummary& run = runs.emplace_back();
    run.set_workflow_id(row[0].view());
    run.set_run_id(row[1].view());
    run.set_workflow_type(row[2].view());
    run.set_task_queue(row[3].view());
    run.set_status(static_cast<pb::RunStatus>(row[4].as<int>()));
    run.set_start_time_ms(row[5].as<std::int64_t>());
    run.set_close_time_ms(row[6].as<std::int64_t>());
    if (row[7].is_null()) continue;
    const auto attributes = nlohmann::json::parse(row[7].view()).get<std::map<std::string, std::string>>();
    run.mutable_attributes()->insert(attributes.begin(), attributes.end());
  }
  return runs;
}

std::int64_t CountRuns(Connection& connection, const std::string& space, const pb::ListFilter& filter) {
  return Conditions(space, filter).Select(connection, "count(*)", "").one_field().as<std::int64_t>();
}

}  // namespace swarmflow::history
