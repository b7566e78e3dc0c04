#include "activities/stage/stage_host.h"

#include "activities/stage/failures.h"
#include "activities/storage/run_folder.h"
#include "common/log.h"
#include "common/random.h"
#include "common/text.h"
#include "training_sdk/manifest_proto.h"

namespace swarmflow::training {
namespace {

// A run that is terminated cannot tell its workers, so they ask.
constexpr std::chrono::seconds kEndCheckInterval{10};

// The runner encodes its own results, so that it can treat all its jobs alike.
template <class R, class Input>
Activity<Payload(Input)> Untyped(Activity<R(Input)> activity) {
  return {activity.name};
}

Client Impatient(ClientOptions options) {
  options.patience = {};
  return Client(options);
}

void ReportMemory(auto& result, Memory memory) {
  result.set_memory_bytes(memory.bytes);
  result.set_host_memory_bytes(memory.host_bytes);
}

void CheckFiles(const Config& config, const v1::RunIdentity& run) {
  RunFolder(config.checkpoint.dir).ExpectOwner(run);
  // If a file has another size, the stages that read it say so.
  for (const std::string& file : {run.tokens().path(), run.validation().path()}) {
    if (!file.empty() && !StoreOf(file).SizeOf(file))
      throw InputError("cannot read the data file {}; every worker must see the same data.path", file);
  }
  if (const std::string& base = run.init_weights_file(); config.lora.On() && !StoreOf(base).SizeOf(base))
    throw InputError("cannot read {}, which has the frozen weights; put it back", base);
}

}  // namespace

std::shared_ptr<HostedRun> StageHost::Find(const auto& named) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = runs_.find({named.training_id(), named.island()}); found != runs_.end())
    return found->second.run;
  throw StageFailure(kNotHeld, "it holds none of the run's layers");
}

StageHost::StageHost(ClientOptions client, WorkerResources resources, Address& listen,
                     const Credentials& credentials)
    : client_(Impatient(std::move(client))),
      resources_(std::move(resources)),
      instance_(std::format("{:016x}", SystemRandom())) {
  const auto receive = [this](TensorMessage message) -> std::string {
    try {
      const auto runner = Find(message.header)->Runner(message.header.placement());
      return runner->Receive(std::move(message));
    } catch (const FailureError& error) {
      return error.GetFailure().message;
    }
  };
  const auto fetch = [this](const v1::FetchRequest& request) -> std::optional<std::vector<TensorMessage>> {
    try {
      return Find(request)->Layers().Fetch(request,
                                           request.arithmetic() == resources_.backend.GetDevice().arithmetic);
    } catch (const std::exception&) {
      return std::nullopt;
    }
  };
  transport_ = MakeGrpcTransport(listen, credentials, {receive, fetch, instance_});
  cleaner_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    while (!std::condition_variable_any().wait_for(lock, stop, kEndCheckInterval,
                                                   [&] { return stop.stop_requested(); }))
      DropEndedRuns();
  });
}

void StageHost::Serve(Registry& registry) {
  ServeJoining(registry);
  ServePlacing(registry);
  ServeSteps(registry);
  ServeIslands(registry);
}

void StageHost::ServeJoining(Registry& registry) {
  RegisterClassified(registry, resources_.backend, kCheckWorker,
                     [this](ActivityContext& /*context*/, const v1::RunIdentity& run) {
                       v1::CheckWorkerResult result;
                       try {
                         const Config config = resources_.roots.Allowed(run);
                         CheckFiles(config, run);
                         *result.mutable_model() = ToProto(DescribeModel(resources_.backend, config));
                         result.set_arithmetic(ArithmeticFor(run, config));
                       } catch (const std::exception& error) {
                         Log().error("this worker cannot take part in run {}: {}", run.workflow_id(),
                                     error.what());
                         throw;
                       }
                       ReportMemory(result, MemoryFor(run.training_id()));
                       return result;
                     });
  RegisterClassified(
      registry, resources_.backend, kProbe,
      [this](ActivityContext& /*context*/, const v1::StageWorker& other) {
        v1::ProbeResult result;
        const auto instance = transport_->Ping(other.address());
        if (instance != other.instance())
          result.set_error(instance ? "another worker answers there" : ValidUtf8(instance.error()));
        return result;
      });
  RegisterClassified(registry, resources_.backend, kMeasureLink,
                     [this](ActivityContext& /*context*/, const v1::StageWorker& other) {
                       const auto speed = transport_->Measure(other.address());
                       if (!speed) throw TransferFailure(other.address(), ValidUtf8(speed.error()));
                       return *speed;
                     });
  registry.Register(kLogNotice, [](ActivityContext& /*context*/, const v1::Notice& notice) {
    Log().warn("{}", notice.text());
  });
}

void StageHost::ServePlacing(Registry& registry) {
  RegisterClassified(registry, resources_.backend, kListHeldLayers,
                     [this](ActivityContext& /*context*/, const v1::ListHeldLayersInput& input) {
                       v1::ListHeldLayersResult result =
                           Open(input.run(), input.key().island())->ListHeldLayers(input);
                       ReportMemory(result, MemoryFor(input.run().training_id()));
                       result.set_leaving(leaving_);
                       return result;
                     });
  RegisterClassified(registry, resources_.backend, kFollow,
                     [this](ActivityContext& context, const v1::FollowInput& input) {
                       Open(input.run(), input.key().island())->Follow(input, context.StopToken());
                     });
  RegisterClassified(registry, resources_.backend, kLoad,
                     [this](ActivityContext& context, const v1::LoadInput& input) {
                       const std::shared_ptr<HostedRun> run = Open(input.run(), input.key().island());
                       Reserve(input.key(), {input.memory_bytes(), input.host_memory_bytes()});
                       run->Load(input, context.StopToken());
                     });
  RegisterClassified(registry, resources_.backend, kRelease,
                     [this](ActivityContext& /*context*/, const v1::StageKey& key) {
                       Find(key)->Release(key.placement());
                       Reserve(key, {});
                     });
  RegisterClassified(registry, resources_.backend, kSnapshot,
                     [this](ActivityContext& context, const v1::SnapshotInput& input) {
                       return Find(input.key())->Snapshot(input, context.StopToken());
                     });
  RegisterClassified(registry, resources_.backend, kSave,
                     [this](ActivityContext& /*context*/, const v1::SaveInput& input) {
                       return Find(input)->Save(input.folder());
                     });
}

void StageHost::ServeSteps(Registry& registry) {
  using Kind = StageRunner::Kind;
  using Key = StageRunner::JobKey;
  const auto serve = [&]<class R, class Input>(Activity<R(Input)> activity, auto key_of) {
    registry.RegisterAsync(
        Untyped(activity), [this, key_of](StageRunner::Attempt attempt, const Input& input) {
          Find(input.key())->Runner(input.key().placement())->Admit(key_of(input), input, std::move(attempt));
        });
  };
  serve(kForward, [](const auto& pass) { return Key{pass.step(), Kind::kForward, pass.microbatch()}; });
  serve(kBackward, [](const auto& pass) { return Key{pass.step(), Kind::kBackward, pass.microbatch()}; });
  serve(kSummarize, [](const auto& input) { return Key{input.step(), Kind::kSummarize}; });
  serve(kUpdate, [](const auto& input) { return Key{input.decision().step(), Kind::kUpdate}; });
  serve(kEvaluate, [](const auto& input) { return Key{input.step(), Kind::kEvaluate, input.first_batch()}; });
  registry.Register(kInspect, [this](ActivityContext& /*context*/, const v1::StageKey& key) {
    return Find(key)->Runner(key.placement())->Inspect();
  });
  registry.Register(kHalt, [this](ActivityContext& /*context*/, const v1::HaltInput& input) {
    return Find(input.key())->Runner(input.key().placement())->Halt(input.step());
  });
}

void StageHost::ServeIslands(Registry& registry) {
  RegisterClassified(registry, resources_.backend, kPublish,
                     [this](ActivityContext& context, const v1::OuterGradientInput& input) {
                       Find(input.key())->Exchange(input, context.StopToken()).Publish();
                     });
  RegisterClassified(registry, resources_.backend, kCollect,
                     [this](ActivityContext& context, const v1::OuterGradientInput& input) {
                       return Find(input.key())->Exchange(input, context.StopToken()).Collect();
                     });
}

std::string StageHost::ArithmeticFor(const v1::RunIdentity& run, const Config& config) {
  constexpr std::size_t kMostRemembered = 100;
  const std::scoped_lock lock(kinds_mutex_);
  if (kinds_.size() > kMostRemembered) kinds_.clear();
  if (!kinds_.contains(run.training_id())) {
    const std::string kind = kinds_[run.training_id()] = resources_.backend.ArithmeticFor(config);
    if (kind != resources_.backend.GetDevice().arithmetic)
      Log().info("run {}: computing on {}", run.workflow_id(), kind);
  }
  return kinds_.at(run.training_id());
}

std::shared_ptr<HostedRun> StageHost::Open(const v1::RunIdentity& run, std::uint32_t island) {
  const RunKey key{run.training_id(), island};
  const std::scoped_lock lock(mutex_);
  if (!runs_.contains(key))
    runs_.emplace(key, ReservedRun{std::make_shared<HostedRun>(run, island, resources_, *transport_)});
  return runs_.at(key).run;
}

std::map<StageHost::RunKey, StageHost::ReservedRun> StageHost::Runs() {
  const std::scoped_lock lock(mutex_);
  return runs_;
}

Memory StageHost::MemoryFor(const std::string& training_id) {
  Memory free = resources_.memory;
  for (const auto& [key, reserved] : Runs()) {
    if (key.first == training_id) continue;
    free.bytes -= std::min(reserved.memory.bytes, free.bytes);
    free.host_bytes -= std::min(reserved.memory.host_bytes, free.host_bytes);
  }
  return free;
}

// This holds the lock, so that HandOver either sees the reservation or prevents it.
void StageHost::Reserve(const v1::StageKey& key, Memory memory) {
  const std::scoped_lock lock(mutex_);
  if (memory.bytes > 0 && leaving_) throw StageFailure(kWorkerLeaving, "it is leaving");
  if (const Memory free = MemoryFor(key.training_id());
      memory.bytes > free.bytes || memory.host_bytes > free.host_bytes)
    throw StageFailure(kNotHeld, "another run has just taken its memory");
  if (const auto found = runs_.find({key.training_id(), key.island()}); found != runs_.end())
    found->second.memory = memory;
}

void StageHost::Drop(const RunKey& key) {
  decltype(runs_)::node_type dropped;  // Destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  dropped = runs_.extract(key);
}

void StageHost::DropEndedRuns() {
  for (const auto& [key, reserved] : Runs()) {
    try {
      const RunDescription run = client_.Describe(reserved.run->Identity().workflow_id());
      if (run.status != RunStatus::kRunning || run.first_run_id != key.first) Drop(key);
    } catch (const RpcError& error) {
      if (error.GetCode() == RpcError::Code::kNotFound) Drop(key);
    }
  }
}

void StageHost::HandOver(Duration patience) {
  leaving_ = true;
  std::set<std::string> told;
  for (const TimePoint deadline = WallClock() + patience; WallClock() < deadline;
       std::this_thread::sleep_for(Duration(20))) {
    std::map<RunKey, ReservedRun> waiting = Runs();
    std::erase_if(waiting, [](const auto& entry) { return entry.second.memory.bytes == 0; });
    if (waiting.empty()) return;
    for (const auto& [key, reserved] : waiting) {
      if (told.contains(key.first)) continue;
      try {
        DropEndedRuns();
        client_.Send(reserved.run->Identity().workflow_id(), kLeaving, instance_);
        told.insert(key.first);
        Log().info("handing over the layers of run {}", reserved.run->Identity().workflow_id());
      } catch (const RpcError& error) {
        Log().debug("cannot tell a run that this worker is leaving: {}", error.what());
      }
    }
  }
  Log().warn("leaving before every run has taken its layers; those runs will recover without them");
}

}  // namespace swarmflow::training
