#include "cli/engine/workflow_actions.h"

#include <absl/strings/ascii.h>

#include <condition_variable>
#include <iostream>
#include <thread>

#include "cli/engine/workflow_views.h"
#include "common/random.h"
#include "training_sdk/runs.h"

namespace swarmflow::cli {
namespace {

void PrintValue(const Globals& globals, const Payload& payload) {
  const OrderedJson value = ShowPayload(payload);
  globals.Print(value, {{Readable(value)}});
}

WorkflowHandle<Payload> StartFromFlags(const Client& client, const WorkflowFlags& flags) {
  const StartSpec spec = flags.start.Spec(flags.id.empty() ? MakeUuid() : flags.id, flags.input.Read());
  WorkflowHandle<Payload> handle =
      client.Start(Workflow<Payload(Payload)>{spec.type}, spec.input, spec.options);
  flags.start.WarnIfUnserved(client);
  return handle;
}

std::string Announce(const WorkflowHandle<Payload>& handle) {
  return std::format("{} '{}' as run {}", handle.started ? "started" : "found", handle.id,
                     handle.first_run_id);
}

// Warns once if the workflow is held up, at whatever point of the wait.
void ExplainWait(const Globals& globals, const std::string& id, const std::stop_token& done) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::vector<std::string> obstacles;
  while (obstacles.empty() &&
         !std::condition_variable_any().wait_for(lock, done, std::chrono::seconds(1),
                                                 [&] { return done.stop_requested(); })) {
    try {
      obstacles = globals.Connect().Describe(id).obstacles;
    } catch (const RpcError& error) {
      obstacles = {error.what()};
    }
  }
  for (const std::string& obstacle : obstacles) Tell("warning: " + obstacle);
}

void PrintResult(const Globals& globals, const WorkflowHandle<Payload>& handle, Duration timeout) {
  const std::jthread explainer([&](const std::stop_token& done) { ExplainWait(globals, handle.id, done); });
  try {
    PrintValue(globals, globals.ConnectPatiently().Await(handle, timeout));
  } catch (const WorkflowError& error) {
    throw std::runtime_error(error.Status() == RunStatus::kFailed
                                 ? "the workflow failed: " + ShowFailure(error.GetFailure())
                                 : error.what());
  }
}

void FollowHistory(const Globals& globals, const WorkflowFlags& flags) {
  RunDescription run = globals.Connect().Describe(flags.id, flags.run_id);
  const Client client = globals.ConnectPatiently();
  for (std::int64_t seen = 0; std::cout;) {
    bool closed = true;
    try {
      closed = client.Describe(flags.id, run.run_id).status != RunStatus::kRunning;
      for (const HistoryEvent& event : client.History(flags.id, run.run_id, seen)) {
        PrintEvent(globals, event);
        seen = event.id;
      }
    } catch (const RpcError& error) {
      // A run that continues as new may discard its history.
      if (error.GetCode() != RpcError::Code::kNotFound) throw;
      Tell("the rest of this run's history has been deleted");
      closed = true;
    }
    if (!closed) {
      std::this_thread::sleep_for(Duration(200));
      continue;
    }
    RunDescription newest = client.Describe(flags.id);
    if (!flags.run_id.empty() || newest.run_id == run.run_id || newest.first_run_id != run.first_run_id)
      return;
    Tell("the workflow goes on, and its newest run is " + newest.run_id);
    run = std::move(newest);
    seen = 0;
  }
}

// Returns the workflow to start along with a signal or an update, if the flags ask for one.
std::optional<StartSpec> StartIfAsked(const WorkflowFlags& flags) {
  if (flags.start.type.empty() && flags.start.options.task_queue.empty() && flags.start_input.text.empty())
    return std::nullopt;
  return flags.start.Spec(flags.id, flags.start_input.Read());
}

}  // namespace

void StartWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  const WorkflowHandle<Payload> handle = StartFromFlags(globals.Connect(), flags);
  globals.Print({{"id", handle.id}, {"run_id", handle.first_run_id}, {"started", handle.started}},
                {{Announce(handle)}});
}

void ExecuteWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  const WorkflowHandle<Payload> handle = StartFromFlags(globals.Connect(), flags);
  Tell(Announce(handle));
  PrintResult(globals, handle, flags.timeout);
}

void AwaitWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  PrintResult(globals, {flags.id, globals.Connect().Describe(flags.id, flags.run_id).first_run_id},
              flags.timeout);
}

void ListWorkflows(const Globals& globals, const WorkflowFlags& flags) {
  const Client client = globals.Connect();
  RunPage all{.next_page_token = flags.page_token};
  const std::size_t limit = ListLimit(flags.limit, 100);
  do {
    RunPage page = client.List(
        flags.filter, static_cast<std::uint32_t>(std::min<std::size_t>(limit - all.runs.size(), 1000)),
        all.next_page_token);
    all.runs.append_range(page.runs);
    all.next_page_token = page.next_page_token;
  } while (all.runs.size() < limit && !all.next_page_token.empty());
  PrintRuns(globals, all.runs, flags.filter.stuck);
  if (!all.next_page_token.empty()) Tell("there are more; add --page-token " + all.next_page_token);
}

void CountWorkflows(const Globals& globals, const WorkflowFlags& flags) {
  const std::int64_t count = globals.Connect().Count(flags.filter);
  globals.Print({{"count", count}}, {{std::to_string(count)}});
}

void DescribeWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  const Client client = globals.Connect();
  RunDescription run = client.Describe(flags.id, flags.run_id);
  std::vector<std::string> code_waits;
  // Only the workflow's code knows which signals it waits for.
  if (run.status == RunStatus::kRunning && !run.delayed_until) {
    try {
      if (run.unserved.empty() && !run.workflow_task_failing) code_waits = client.Ask(flags.id, kWaits);
    } catch (const RpcError& error) {
      run.obstacles.emplace_back(error.what());
    } catch (const CodecError&) {
      code_waits = {"what only a client with its codec can read"};
    }
    if (!run.unserved.empty() && !std::ranges::contains(run.obstacles, run.unserved))
      run.obstacles.push_back(run.unserved);
  }
  constexpr std::size_t kChildrenLookedAt = 10;
  for (const PendingChild& child : run.pending_children | std::views::take(kChildrenLookedAt)) {
    // Skip a child that has been requested but has not started yet.
    if (client.Count({.workflow_id = child.workflow_id}) == 0) continue;
    const std::vector<std::string> obstacles = client.Describe(child.workflow_id).obstacles;
    if (!obstacles.empty())
      run.obstacles.push_back(std::format("child '{}': {}", child.workflow_id, obstacles.front()));
  }
  PrintDescription(globals, run, code_waits);
}

void ShowHistory(const Globals& globals, const WorkflowFlags& flags) {
  if (flags.follow) {
    FollowHistory(globals, flags);
  } else {
    PrintHistory(globals, globals.Connect().History(flags.id, flags.run_id));
  }
}

void SignalWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  Require(flags.name, "--name");
  const Client client = globals.Connect();
  const Signal<Payload> signal{flags.name};
  bool started = false;
  if (const std::optional<StartSpec> start = StartIfAsked(flags)) {
    started = client.SendWithStart(*start, signal, flags.input.Read()).started;
    flags.start.WarnIfUnserved(client);
  } else {
    client.Send(flags.id, signal, flags.input.Read());
  }
  globals.Print({{"id", flags.id}, {"started", started}},
                {{std::format("{} '{}'", started ? "started and signaled" : "signaled", flags.id)}});
}

void QueryWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  Require(flags.name, "--name");
  PrintValue(globals,
             globals.Connect().Ask(flags.id, Query<Payload(Payload)>{flags.name}, flags.input.Read()));
}

void UpdateWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  Require(flags.name, "--name");
  const Client client = globals.Connect();
  const Update<Payload(Payload)> update{flags.name};
  const Payload input = flags.input.Read();
  const std::optional<StartSpec> start = StartIfAsked(flags);
  if (start) {
    flags.start.WarnIfUnserved(client);
  } else if (const RunDescription run = client.Describe(flags.id); run.status == RunStatus::kRunning) {
    StartFlags{.type = run.workflow_type, .options = {.task_queue = run.task_queue}}.WarnIfUnserved(client);
  }
  try {
    const UpdateOptions options{flags.update_id, flags.timeout};
    const Client caller = flags.timeout == Duration(0) ? globals.ConnectPatiently() : client;
    PrintValue(globals, start ? caller.CallWithStart(*start, update, input, options)
                              : caller.Call(flags.id, update, input, options));
  } catch (const UpdateError& error) {
    throw std::runtime_error(std::format("the update {}: {}", error.Rejected() ? "was rejected" : "failed",
                                         ShowFailure(error.GetFailure())));
  }
}

void CancelWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  const Client client = globals.Connect();
  const RunDescription run = client.Describe(flags.id);
  const RunStatus status = run.status;
  for (const std::string& obstacle : run.obstacles) Tell("warning: " + obstacle);
  client.Cancel(flags.id, flags.reason);
  globals.Print({{"id", flags.id}},
                {{status == RunStatus::kRunning
                      ? std::format("asked '{}' to stop", flags.id)
                      : std::format("'{}' has already ended, as {}", flags.id, ToString(status))}});
}

void TerminateWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  globals.Connect().Terminate(flags.id, flags.reason);
  globals.Print({{"id", flags.id}}, {{std::format("terminated '{}'", flags.id)}});
}

void ResetWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  Require(flags.reset_to, "--to");
  const std::string to = absl::AsciiStrToLower(flags.reset_to);
  const bool first = to == "first" || to == "firstworkflowtask";
  const bool last = to == "last" || to == "lastworkflowtask";
  std::int64_t event_id = 0;
  if (!first && !last &&
      std::from_chars(to.data(), to.data() + to.size(), event_id).ptr != to.data() + to.size()) {
    throw CLI::ValidationError("--to", "give first, last, or the number of a WorkflowTaskCompleted event");
  }
  const Client client = globals.Connect();
  const RunDescription run = client.Describe(flags.id, flags.run_id);
  if (training::IsTraining(run)) {
    throw std::runtime_error(
        std::format("'{}' is a training run, whose workers and checkpoints a reset would not take back; use "
                    "`swarmctl train rollback {} --to-step N`",
                    flags.id, ShellWord(flags.id)));
  }
  const std::string& from = run.run_id;
  if (first || last) {
    std::vector<HistoryEvent> tasks = client.History(flags.id, from);
    std::erase_if(tasks, [](const HistoryEvent& event) { return event.type != "WorkflowTaskCompleted"; });
    if (tasks.empty())
      throw std::runtime_error("the run has completed no workflow task, so there is nothing to do again");
    event_id = (first ? tasks.front() : tasks.back()).id;
  }
  const std::string run_id = client.Reset(flags.id, event_id, flags.reason, from);
  globals.Print({{"id", flags.id}, {"run_id", run_id}, {"event_id", event_id}},
                {{std::format("reset '{}' to before event {}, as run {}", flags.id, event_id, run_id)}});
}

void MoveWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  const Client client = globals.Connect();
  client.Move(flags.id, flags.to_build);
  if (const std::string unserved = client.Describe(flags.id).unserved; !unserved.empty())
    Tell("warning: " + unserved);
  globals.Print({{"id", flags.id}, {"build_id", flags.to_build}},
                {{std::format("pinned '{}' to build {}", flags.id, flags.to_build)}});
}

void RetryWorkflowTask(const Globals& globals, const WorkflowFlags& flags) {
  const Client client = globals.Connect();
  if (!client.Describe(flags.id).workflow_task_failing)
    throw std::runtime_error(std::format(
        "the workflow task of '{}' is not failing; use `swarmctl activity retry` for an activity, or "
        "`swarmctl workflow reset` for a run that has ended",
        flags.id));
  client.RetryActivity(flags.id, 0);
  globals.Print({{"id", flags.id}}, {{std::format("the workflow task of '{}' is due now", flags.id)}});
}

void DeleteWorkflow(const Globals& globals, const WorkflowFlags& flags) {
  globals.Connect().Delete(flags.id);
  globals.Print({{"id", flags.id}}, {{std::format("deleted '{}' and all its runs", flags.id)}});
}

}  // namespace swarmflow::cli
