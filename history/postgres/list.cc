#include "history/postgres/list.h"

#include <pqxx/pqxx>

#include "history/machine/describe.h"
#include "history/postgres/fields.h"

namespace swarmflow::history {
namespace {

// A WHERE clause. Users' values only ever enter it as parameters.
class Conditions {
 public:
  Conditions(const std::string& space, const pb::ListFilter& filter, bool by_id = false) {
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
    if (!filter.id_prefix().empty()) Add("starts_with(workflow_id, {})", filter.id_prefix());
    if (!filter.id_part().empty()) Add("strpos(workflow_id, {}) > 0", filter.id_part());
    if (!filter.build_id().empty()) Add("build_id = {}", filter.build_id());
    for (const pb::AttributeCondition& condition : filter.conditions()) AddComparison(condition);
    if (filter.newest()) {
      text_ += R"sql( AND generation = (SELECT max(generation) FROM swarmflow.runs other
                                        WHERE other.namespace = runs.namespace AND other.workflow_id = runs.workflow_id))sql";
    }
    if (filter.stuck()) AddStuck(filter.unserved());
    // For these filters, an index finds the runs sooner but not in order, so the plan may sort.
    may_sort_ = by_id || filter.stuck() || !filter.id_prefix().empty() || !filter.build_id().empty() ||
                statuses.size() > 1 || !filter.workflow_id().empty() || !filter.attributes().empty() ||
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

  std::vector<pb::RunSummary> SelectSummaries(Connection& connection, std::string_view rest) const;

 private:
  void AddComparison(const pb::AttributeCondition& condition) {
    constexpr std::array kOperators = {"=", "<", "<=", ">", ">="};
    const pb::TypedValue& value = condition.value();
    const std::string stored = std::format("typed_attributes -> {}::text{}", Bind(condition.key()),
                                           value.has_time_ms() ? " -> 'time_ms'" : "");
    const nlohmann::json bound =
        value.has_time_ms() ? nlohmann::json(value.time_ms()) : TypedValueJson(value);
    text_ += std::format(" AND jsonb_typeof({0}) = 'number' AND {0} {1} {2}::jsonb", stored,
                         kOperators.at(condition.comparison()), Bind(bound.dump()));
  }

  void AddStuck(const pb::UnservedRuns& unserved) {
    nlohmann::json classes = nlohmann::json::array();
    for (const pb::UnservedRuns::Parked& each : unserved.parked()) {
      classes.push_back({{"task_queue", each.task_queue()},
                         {"workflow", each.workflow()},
                         {"type", each.type()},
                         {"build_id", each.build_id()},
                         {"reason", each.reason()}});
    }
    const std::string parked = std::format(R"sql(
      swarmflow.backlog JOIN jsonb_to_recordset({}::jsonb) AS unserved(task_queue text, workflow boolean, type text, build_id text, reason text)
      USING (task_queue, workflow, type, build_id))sql",
                                           Bind(classes.dump()));
    const std::string offered = Bind(AttributesJson(unserved.by_run_id()));
    const std::string reasons = std::format("nullif({}::text, '')::jsonb", offered);
    text_ += std::format(R"sql( AND status = 0 AND run_id IN (
      SELECT run_id FROM swarmflow.runs WHERE namespace = $1 AND stuck_reason IS NOT NULL AND status = 0
      UNION SELECT run_id FROM {} WHERE namespace = $1 UNION SELECT jsonb_object_keys({})::uuid))sql",
                         parked, reasons);
    stuck_reason_ = std::format(
        "coalesce({} ->> run_id::text, (SELECT reason FROM {} WHERE backlog.run_id = runs.run_id LIMIT 1), "
        "stuck_reason)",
        reasons, parked);
  }

  std::string stuck_reason_ = "stuck_reason";
  std::string text_;
  pqxx::params parameters_;
  bool may_sort_;
};

std::vector<pb::RunSummary> Conditions::SelectSummaries(Connection& connection, std::string_view rest) const {
  std::vector<pb::RunSummary> runs;
  for (const auto& row :
       Select(connection,
              "workflow_id, run_id, workflow_type, task_queue, status, start_ms, close_ms, attributes, "
              "typed_attributes, build_id, chain_id, " +
                  stuck_reason_,
              rest)) {
    pb::RunSummary& run = runs.emplace_back();
    run.set_workflow_id(row[0].view());
    run.set_run_id(row[1].view());
    run.set_workflow_type(row[2].view());
    run.set_task_queue(row[3].view());
    run.set_status(static_cast<pb::RunStatus>(row[4].as<int>()));
    run.set_start_time_ms(row[5].as<std::int64_t>());
    run.set_close_time_ms(row[6].as<std::int64_t>());
    if (!row[7].is_null()) {
      const auto attributes = nlohmann::json::parse(row[7].view()).get<std::map<std::string, std::string>>();
      run.mutable_attributes()->insert(attributes.begin(), attributes.end());
    }
    if (!row[8].is_null()) {
      const auto typed = nlohmann::json::parse(row[8].view());
      for (const auto& [key, value] : typed.items())
        (*run.mutable_typed_attributes())[key] = ParseTypedValue(value);
    }
    run.set_build_id(row[9].view());
    SetChain(run, row[10].as<std::string>());
    run.set_stuck_reason(row[11].view());
  }
  return runs;
}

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
  return conditions.SelectSummaries(connection, rest);
}

std::vector<pb::RunSummary> ListRunsById(Connection& connection, const std::string& space,
                                         const pb::ListFilter& filter, const std::string& after_id,
                                         std::uint32_t count) {
  Conditions conditions(space, filter, /*by_id=*/true);
  conditions.Add("workflow_id > {}", after_id);
  return conditions.SelectSummaries(connection, std::format("ORDER BY workflow_id LIMIT {}", count));
}

std::int64_t CountRuns(Connection& connection, const std::string& space, const pb::ListFilter& filter) {
  return Conditions(space, filter).Select(connection, "count(*)", "").one_field().as<std::int64_t>();
}

}  // namespace swarmflow::history
