#include "training_sdk/runs.h"

#include <absl/strings/str_join.h>
#include <format>

#include "swarmflow/training.h"
#include "training_sdk/config_json.h"
#include "training_sdk/contract.h"

namespace swarmflow::training {
namespace {

const Payload* MemoOf(const RunDescription& run, std::string_view key) {
  const auto found = run.memo.find(std::string(key));
  return found == run.memo.end() ? nullptr : &found->second;
}

}  // namespace

bool IsTraining(const RunDescription& run) {
  return run.workflow_type == kTrain.name || run.attributes.contains(std::string(kTrainingAttribute));
}

Training DescribeTraining(const Client& client, const std::string& id) {
  const RunDescription run = client.Describe(id);
  if (!IsTraining(run)) {
    throw std::runtime_error(
        std::format("'{}' is a workflow of type {}, and not a training run", id, run.workflow_type));
  }
  Training result{.progress = {.id = id}};
  Progress& progress = result.progress;
  if (const Payload* config = MemoOf(run, kConfigMemo)) {
    result.config = ParseConfig(Decode<nlohmann::json>(*config));
    progress.steps = result.config.steps;
  }
  if (const Payload* recorded = MemoOf(run, kProgressMemo)) progress = Decode<Progress>(*recorded);
  if (run.status != RunStatus::kRunning) {
    progress.status = ToString(run.status);
    progress.message = run.failure.transform([](const Failure& failure) { return failure.message; });
    progress.seconds_left.reset();
  } else if (!run.obstacles.empty() && progress.status != "paused") {
    progress.message = "waiting: " + absl::StrJoin(run.obstacles, "; ");
  }
  return result;
}

std::optional<Training> FindTraining(const Client& client, const std::string& id) {
  try {
    Training found = DescribeTraining(client, id);
    if (found.progress.status != "failed") return found;
  } catch (const RpcError& error) {
    if (error.GetCode() != RpcError::Code::kNotFound) throw;
  }
  return std::nullopt;
}

std::vector<std::string> ListTrainings(const Client& client, const std::vector<RunStatus>& statuses,
                                       std::size_t limit, const std::string& task_queue) {
  // A run of kTrain has no attributes until its code has run.
  const RunFilter ours{
      .statuses = statuses, .workflow_type = std::string(kTrain.name), .task_queue = task_queue};
  RunFilter any{.statuses = statuses, .attributes = {{std::string(kTrainingAttribute), "true"}}};
  if (!task_queue.empty()) any.attributes.emplace(kQueueAttribute, task_queue);
  std::vector<RunSummary> runs;
  for (const RunFilter& filter : {ours, any}) {
    RunPage page;
    std::size_t listed = 0;
    do {
      page = client.List(filter, static_cast<std::uint32_t>(std::min<std::size_t>(limit, 1000)),
                         page.next_page_token);
      runs.append_range(page.runs);
      listed += page.runs.size();
    } while (listed < limit && !page.next_page_token.empty());
  }
  std::ranges::stable_sort(runs, std::greater(), &RunSummary::start_time);
  std::vector<std::string> ids;
  for (const RunSummary& run : runs) {
    if (ids.size() < limit && !std::ranges::contains(ids, run.workflow_id)) ids.push_back(run.workflow_id);
  }
  return ids;
}

Progress GetProgress(const Client& client, const std::string& id) {
  return DescribeTraining(client, id).progress;
}

}  // namespace swarmflow::training
