#include "activities/run_activities.h"

#include <thread>

#include "activities/failures.h"
#include "activities/fault_point.h"
#include "activities/storage/corpus.h"
#include "activities/storage/digest.h"
#include "activities/storage/export.h"
#include "activities/storage/run_folder.h"
#include "common/json.h"
#include "workflows/config_json.h"

namespace swarmflow::training {
namespace {

v1::FindWorkersResult ListStageWorkers(const Client& client, const std::string& task_queue) {
  v1::FindWorkersResult found;
  for (WorkerInfo& info : client.Workers(task_queue)) {
    const std::string& address = info.labels[std::string(kAddressLabel)];
    if (address.empty() || info.stopping) continue;
    v1::StageWorker& worker = *found.add_workers();
    worker.set_session(info.session);
    worker.set_name(info.name);
    worker.set_address(address);
    worker.set_arithmetic(info.labels[std::string(kArithmeticLabel)]);
  }
  return found;
}

v1::FindWorkersResult FindWorkers(const Client& client, const std::string& task_queue,
                                  const v1::FindWorkersInput& input) {
  // Workers that keep coming and going must not hold a run up for ever.
  constexpr int kMaxLooks = 10;
  v1::FindWorkersResult found = ListStageWorkers(client, task_queue);
  for (int look = 0; look < kMaxLooks && input.settle_ms() > 0; ++look) {
    std::this_thread::sleep_for(Duration(std::min<std::int64_t>(input.settle_ms(), 5000)));
    const std::string before = std::exchange(found, ListStageWorkers(client, task_queue)).SerializeAsString();
    if (before == found.SerializeAsString()) break;
  }
  return found;
}

Config AllowedConfig(const v1::RunIdentity& run, const Roots& roots) {
  Config config = ParseConfig(ReadJson(run.config()));
  roots.Check(config);
  return config;
}

v1::RunIdentity Prepare(const Roots& roots, v1::RunIdentity run) {
  const Config config = AllowedConfig(run, roots);
  const Corpus corpus(config);
  corpus.CheckVocabulary();
  *run.mutable_data() = corpus.GetFingerprint();
  if (!config.model.init_weights.empty())
    *run.mutable_init_weights() = FingerprintOf(OpenInitialWeights(config.model)->Bytes());
  RunFolder(config.checkpoint.dir).Claim(run);
  return run;
}

v1::SealResult Seal(const Roots& roots, const v1::SealInput& input) {
  const Config config = AllowedConfig(input.run(), roots);
  const RunFolder run_folder(config.checkpoint.dir);
  run_folder.ExpectOwner(input.run());
  const fs::path folder = run_folder.CheckpointPath(input.folder());
  run_folder.WriteLog(input.step(), input.log());

  v1::SealResult result;
  result.mutable_checkpoint()->set_step(input.step());
  result.mutable_checkpoint()->set_folder(input.folder());
  result.mutable_checkpoint()->set_manifest_sha256(WriteManifest(folder, input));
  FaultPoint("seal", input.step());
  if (input.step() != config.steps) return result;
  try {
    result.set_weights_sha256(Checkpoint(folder).Export([](std::string_view) {}));
  } catch (const DamagedCheckpoint& error) {
    throw StageFailure("Exception",
                       error.what());  // It is not yet among the run's checkpoints, to be passed over.
  }
  return result;
}

void Prune(const Roots& roots, const v1::PruneInput& input) {
  const RunFolder run_folder(AllowedConfig(input.run(), roots).checkpoint.dir);
  run_folder.ExpectOwner(input.run());
  for (const std::string& folder : input.folders()) run_folder.Delete(folder);
}

Exported ExportOnWorker(const Roots& roots, const ExportRequest& request) {
  roots.CheckPath("the checkpoint folder", request.checkpoint_dir);
  roots.CheckPath("the export's path", request.to);
  return WriteExport(request);
}

template <class R, class Input, class Function>
void RegisterOnFiles(Worker& worker, Activity<R(Input)> activity, const Roots& roots, Function function) {
  worker.Register(activity, [&roots, function](ActivityContext& /*context*/, const Input& input) {
    try {
      return function(roots, input);
    } catch (const std::exception&) {
      std::rethrow_exception(ClassifyCurrentError());
    }
  });
}

}  // namespace

void ServeRunActivities(Worker& worker, const Client& client, const std::string& task_queue,
                        const Roots& roots) {
  worker.Register(kFindWorkers,
                  [client, task_queue](ActivityContext& /*context*/, const v1::FindWorkersInput& input) {
                    return FindWorkers(client, task_queue, input);
                  });
  RegisterOnFiles(worker, kPrepare, roots, Prepare);
  RegisterOnFiles(worker, kSeal, roots, Seal);
  RegisterOnFiles(worker, kPrune, roots, Prune);
  RegisterOnFiles(worker, kExport, roots, ExportOnWorker);
}

}  // namespace swarmflow::training
