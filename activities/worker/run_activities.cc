#include "activities/worker/run_activities.h"

#include <ranges>
#include <set>
#include <thread>

#include "activities/client/training_client.h"
#include "activities/data/run_data.h"
#include "activities/formats/export.h"
#include "activities/formats/step_log.h"
#include "activities/formats/tensorboard.h"
#include "activities/stage/failures.h"
#include "activities/stage/fault_point.h"
#include "activities/stage/layer_loader.h"
#include "activities/storage/run_folder.h"
#include "activities/worker/preparation.h"
#include "common/log.h"
#include "common/time.h"
#include "training_sdk/manifest_proto.h"

namespace swarmflow::training {
namespace {

constexpr Duration kWatchInterval{200};
constexpr Duration kLongestWatch = std::chrono::minutes(10);

v1::WatchWorkersResult ListStageWorkers(const Client& client, const std::string& task_queue) {
  v1::WatchWorkersResult found;
  for (WorkerInfo& info : client.Workers(task_queue)) {
    const auto label = [&](const char* name) { return info.labels[std::string(kLabelPrefix) + name]; };
    const auto count = [&](const char* name) {
      return static_cast<std::uint32_t>(std::clamp(std::strtol(label(name).c_str(), nullptr, 10), 1L, 4096L));
    };
    if (label("address").empty() || info.stopping) continue;
    v1::StageWorker& worker = *found.add_workers();
    worker.set_session(info.session);
    worker.set_name(info.name);
    worker.set_address(label("address"));
    worker.set_instance(label("instance"));
    worker.set_arithmetic(label("arithmetic"));
    worker.set_host(label("host"));
    worker.set_zone(label("zone"));
    worker.set_cores(count("cores"));
    worker.set_speed(count("speed"));
  }
  return found;
}

std::set<SessionId> SessionsOf(const v1::WatchWorkersResult& found) {
  return found.workers() | std::views::transform(&v1::StageWorker::session) |
         std::ranges::to<std::set<SessionId>>();
}

v1::WatchWorkersResult WatchWorkers(const ActivityContext& context, const Client& client,
                                    const std::string& task_queue, const v1::WatchWorkersInput& input) {
  // Workers that keep coming and going must not hold a run up for ever.
  constexpr int kMaxLooks = 10;
  const auto look_after = [&](Duration pause) {
    std::this_thread::sleep_for(pause);
    context.ThrowIfCanceled();
    return ListStageWorkers(client, task_queue);
  };
  const std::set<SessionId> known(input.known().begin(), input.known().end());
  v1::WatchWorkersResult found = look_after({});
  if (input.at_once()) return found;
  for (const TimePoint deadline = WallClock() + kLongestWatch;
       SessionsOf(found) == known && WallClock() < deadline;)
    found = look_after(kWatchInterval);
  for (int look = 0; look < kMaxLooks && input.settle_ms() > 0; ++look) {
    const auto before =
        std::exchange(found, look_after(Duration(std::min<std::int64_t>(input.settle_ms(), 5000))));
    if (SessionsOf(before) == SessionsOf(found)) break;
  }
  return found;
}

void ListAdopted(const RunFolder& folder, v1::PrepareResult& result) {
  const v1::CheckpointReference& origin = result.run().origin();
  if (!result.run().adopt_checkpoints() || fs::path(origin.folder()).parent_path() != folder.Path()) return;
  std::set<std::int64_t> steps;
  for (const auto& [step, path] : folder.Checkpoints()) {
    if (step > origin.step() || steps.contains(step) || (step == origin.step() && path != origin.folder()))
      continue;
    try {
      const Checkpoint checkpoint(path);
      v1::CheckpointReference& adopted = *result.add_adopted();
      adopted.set_step(step);
      adopted.set_folder(path.filename());
      adopted.set_manifest_sha256(checkpoint.ManifestSha256());
      steps.insert(step);
    } catch (const InputError& error) {
      Log().warn("{}; the run leaves it alone", error.what());
    }
  }
  for (const LoggedStep& line : ReadLoggedSteps(folder)) {
    if (line.validation_loss && steps.contains(line.step))
      (*result.mutable_validation_losses())[line.step] = *line.validation_loss;
  }
}

v1::PrepareResult Prepare(const ActivityContext& context, const Client& client,
                          const WorkerResources& resources, v1::RunIdentity run) {
  const Roots& roots = resources.roots;
  const Config config = roots.Allowed(run);
  const Manifest model = DescribeModel(resources.backend, config);
  v1::PrepareResult result;
  *result.mutable_model() = ToProto(model);
  // A link within a folder may lead anywhere.
  const PathCheck check = [&](const fs::path& path) { roots.CheckPath("one of the run's files", path); };
  const RunData data(config, {run.origin().folder(), run.reread_data()}, check,
                     [&](std::int64_t, std::int64_t) { context.ThrowIfCanceled(); });
  const RunFolder folder(config.checkpoint.dir);
  // A folder's earlier inputs are given up only for ones that will do.
  if (v1::RunIdentity trial = run; run.has_origin() && folder.Owner()) {
    data.Measure(trial);
    trial.mutable_origin()->set_step(Checkpoint(run.origin().folder()).Step());
    SettleSchedule(config, trial);
  }
  // run.json must never vouch for inputs that are being replaced.
  if (data.KeepsInputs()) *run.mutable_data() = folder.Owner().value_or(run).data();
  // The claim comes before any writing, or two runs could both put their inputs there.
  folder.Claim(run, std::bind_front(StateOfOwner, client));
  const fs::path inputs = RunInputs(folder.Path());
  for (const std::string& name : StoreOf(inputs).List(inputs)) {
    if (IsPartialFile(name)) StoreOf(inputs).Delete(inputs / name);
  }
  PrepareWeights(config, model, check, run);
  for (const std::string& warning : data.Prepare(run).Warnings()) result.add_warnings(warning);
  SettleSchedule(config, run);
  folder.RecordPrepared(run);
  *result.mutable_run() = std::move(run);
  result.set_last_placement(folder.LastPlacement());
  for (const std::int64_t part : folder.LogParts()) result.set_last_log_part(part);
  ListAdopted(folder, result);
  return result;
}

v1::CommitCheckpointResult CommitCheckpoint(const Roots& roots, const v1::CommitCheckpointInput& input) {
  const Config config = roots.Allowed(input.run());
  const RunFolder run_folder(config.checkpoint.dir);
  run_folder.ExpectOwner(input.run());
  const fs::path folder = run_folder.CheckpointPath(input.folder());

  v1::CommitCheckpointResult result;
  result.mutable_checkpoint()->set_step(input.step());
  result.mutable_checkpoint()->set_folder(input.folder());
  result.mutable_checkpoint()->set_manifest_sha256(WriteManifest(folder, input));
  FaultPoint("seal", input.step());
  if (input.step() != config.steps && !input.stops_early()) return result;
  try {
    result.set_weights_sha256(Checkpoint(folder).Export([](std::string_view) {}));
  } catch (const DamagedCheckpoint& error) {
    // The checkpoint is not yet one of the run's, so it must not be reported as one to pass over.
    throw StageFailure("Exception", error.what());
  }
  return result;
}

void Verify(const Roots& roots, const v1::VerifyInput& input) {
  const RunFolder run_folder(roots.Allowed(input.run()).checkpoint.dir);
  run_folder.ExpectOwner(input.run());
  const Checkpoint checkpoint(run_folder.CheckpointPath(input.checkpoint().folder()),
                              input.checkpoint().manifest_sha256());
  if (!input.manifest_only()) checkpoint.Verify();
}

void Flush(const Roots& roots, const v1::FlushInput& input) {
  const RunFolder run_folder(roots.Allowed(input.run()).checkpoint.dir);
  run_folder.ExpectOwner(input.run());
  // Deleting comes first, since it makes room. A folder that cannot be deleted must not hold up the log.
  const auto delete_or_warn = [](const auto& delete_files) {
    try {
      delete_files();
    } catch (const std::system_error& error) {
      if (IsTransient(error)) throw;
      Log().warn("{}; delete it yourself", error.what());
    }
  };
  for (const std::string& folder : input.folders()) delete_or_warn([&] { run_folder.Delete(folder); });
  if (input.has_oldest_needed())
    delete_or_warn([&] { run_folder.DeleteOuterGradientsBefore(input.run(), input.oldest_needed()); });
  if (!input.log().empty()) {
    run_folder.WriteLog(input.log_part(), input.log());
    WriteBoardEvents(run_folder, input.log_part(), input.log());
  }
}

Exported ExportOnWorker(const Roots& roots, const ExportRequest& request) {
  roots.CheckPath("the checkpoint folder", request.checkpoint_dir);
  roots.CheckPath("the export's path", request.to);
  if (!request.tokenizer.empty()) roots.CheckPath("the tokenizer", request.tokenizer);
  return WriteExport(request);
}

}  // namespace

void ServeRunActivities(Worker& worker, const Client& client, const std::string& task_queue,
                        const WorkerResources& resources) {
  worker.Register(kWatchWorkers,
                  [client, task_queue](ActivityContext& context, const v1::WatchWorkersInput& input) {
                    return WatchWorkers(context, client, task_queue, input);
                  });
  const auto serve = [&](auto activity, auto function) {
    RegisterClassified(worker, resources.backend, activity,
                       [&resources, function](ActivityContext& /*context*/, const auto& input) {
                         return function(resources.roots, input);
                       });
  };
  RegisterClassified(worker, resources.backend, kPrepare,
                     [client, &resources](ActivityContext& context, const v1::RunIdentity& run) {
                       return Prepare(context, client, resources, run);
                     });
  serve(kCommitCheckpoint, CommitCheckpoint);
  serve(kVerify, Verify);
  serve(kFlush, Flush);
  serve(kExport, ExportOnWorker);
}

}  // namespace swarmflow::training
