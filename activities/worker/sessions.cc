#include "activities/worker/sessions.h"

#include <absl/strings/str_join.h>
#include <malloc.h>

#include <future>

#include "activities/stage/stage_host.h"
#include "activities/worker/machine.h"
#include "activities/worker/run_activities.h"
#include "common/log.h"
#include "common/program/stop_signal.h"
#include "common/text.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/contract.h"

namespace swarmflow::training {
namespace {

// What is left of the drain's time when handing over ends, and when the process is ended.
constexpr Duration kHandOverMargin{1500};
constexpr Duration kExitMargin{500};

WorkerResources ResourcesOf(const SessionOptions& options, const Backend& backend) {
  const Device& device = backend.GetDevice();
  const auto is_on_device = [&](const auto& other) { return other->GetDevice().name == device.name; };
  const int sharers =
      options.sharers * static_cast<int>(std::ranges::count_if(options.backends, is_on_device));
  Memory memory{options.memory.value_or(
      OfferedShare(device.memory_bytes == 0 ? UsableMemory() : device.memory_bytes) / sharers)};
  if (!device.IsCpu())
    memory.host_bytes = options.host_memory.value_or(OfferedShare(UsableMemory()) / options.sharers /
                                                     options.backends.size());
  return {Roots(options.roots), backend,
          options.cores.value_or(device.IsCpu() ? std::max(UsableCores() / sharers, 1) : kAcceleratorThreads),
          memory};
}

Address PortAfter(Address address, int offset) {
  if (address.port != 0) address.port += offset;
  return address;
}

class DeviceSession {
 public:
  DeviceSession(const SessionOptions& options, int index, const std::function<void()>& on_leaving) {
    WorkerOptions own = options.worker;
    if (options.backends.size() > 1)
      own.name = std::format("{}/{}",
                             own.name.empty() ? std::format("{}:{}", HostName(), getpid()) : own.name, index);
    if (!options.backends.empty()) HostStages(options, index, own);
    own.before_stop = [this, on_leaving, patience = options.drain_timeout - kHandOverMargin] {
      on_leaving();
      if (stages_) stages_->HandOver(patience);
    };
    const Client client(options.client);
    Worker& worker = worker_.emplace(client, own);
    if (options.runs_workflows) RegisterWorkflow(worker);
    if (!stages_) return;
    stages_->Serve(worker);
    ServeRunActivities(worker, client, own.task_queue, stages_->Resources());
  }

  void Run(const std::stop_token& stop) { worker_->Run(stop); }

 private:
  void HostStages(const SessionOptions& options, int index, WorkerOptions& own) {
    Address listen = PortAfter(options.listen, index);
    const WorkerResources& resources =
        stages_
            .emplace(options.client, ResourcesOf(options, *options.backends.at(index)), listen,
                     options.credentials)
            .Resources();
    const Device& device = resources.backend.GetDevice();
    if (device.IsCpu())
      resources.backend.UseCores(resources.cores * static_cast<int>(options.backends.size()));
    Log().info("computing on {}", device.arithmetic);
    const std::string advertise =
        options.advertise.empty() ? "" : PortAfter(Address::Parse(options.advertise), index).ToString();
    const Labels labels = {{"address", Advertised(advertise, listen).ToString()},
                           {"instance", stages_->Instance()},
                           {"arithmetic", device.arithmetic},
                           {"device", device.name},
                           {"models", Abbreviate(absl::StrJoin(resources.backend.Models(), ","), 250)},
                           {"host", options.host},
                           {"zone", options.zone},
                           {"cores", std::to_string(resources.cores)},
                           {"speed", std::to_string(device.IsCpu() ? 1 : kAcceleratorSpeed)}};
    for (const auto& [name, value] : labels) own.labels[std::string(kLabelPrefix) + name] = value;
  }

  std::optional<StageHost> stages_;
  std::optional<Worker> worker_;
};

}  // namespace

void ServeSessions(const SessionOptions& options) {
  const int count = std::max(static_cast<int>(options.backends.size()), 1);
  const auto on_leaving = [count, limit = options.drain_timeout - kExitMargin] {
    static std::atomic<int> leaving = 0;
    if (++leaving < count) return;
    std::thread([limit] {
      std::this_thread::sleep_for(limit);
      std::_Exit(0);
    }).detach();
  };
  // Messages are made on one thread and freed on another. With malloc's eight arenas for each core, a stage
  // would touch a third more memory.
  mallopt(M_ARENA_MAX, count * options.cores.value_or(UsableCores()));
  // The sessions are never destroyed, because a pass may still be running, or be stuck.
  static auto& sessions = *new std::deque<DeviceSession>;
  for (int index = 0; index < count; ++index) sessions.emplace_back(options, index, on_leaving);

  CatchStopSignals();
  std::stop_source stop;
  std::vector<std::future<void>> runs;
  for (DeviceSession& session : sessions)
    runs.push_back(std::async(std::launch::async, [&] { session.Run(stop.get_token()); }));
  const auto ended = [](const std::future<void>& run) {
    return run.wait_for(Duration(0)) == std::future_status::ready;
  };
  while (!std::ranges::all_of(runs, ended) && !WaitForStop(Duration(50))) {
  }
  stop.request_stop();
  for (std::future<void>& run : runs) run.get();
  std::_Exit(0);
}

}  // namespace swarmflow::training
