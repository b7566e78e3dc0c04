#include "workflows/recovery/fault.h"

#include <format>
#include <map>

#include "training_sdk/contract.h"

namespace swarmflow::training {

std::string Fault::Message() const {
  if (worker_name.empty()) return cause;
  return kind == Kind::kWorkerLost ? std::format("worker {} was lost", worker_name)
                                   : std::format("worker {}: {}", worker_name, cause);
}

Fault FaultAt(const v1::StageWorker& worker, const Failure& failure) {
  using Kind = Fault::Kind;
  static const std::map<std::string_view, Kind> kinds = {
      {kWorkerLeaving, Kind::kWorkerLeaving},
      {kTransfer, Kind::kBrokenLink},
      {kStoreTrouble, Kind::kStoreTrouble},
      {kNeedsOperator, Kind::kBadFiles},
      {kNotHeld, Kind::kLayerMissing},
      {kDamagedCheckpoint, Kind::kUnreadableCheckpoint},
      {kOutOfMemory, Kind::kOutOfMemory},
      {kMissingCheckpoint, Kind::kUnreadableCheckpoint},
      {kDamagedOuterGradient, Kind::kDamagedOuterGradient}};
  const Failure& cause = failure.cause ? *failure.cause : failure;
  Fault fault{.cause = cause.message, .worker = worker.session(), .worker_name = worker.name()};
  if (const auto typed = kinds.find(cause.type); typed != kinds.end()) fault.kind = typed->second;
  if (cause.kind == Failure::Kind::kWorkerLost) fault.kind = Kind::kWorkerLost;
  if (cause.kind == Failure::Kind::kCanceled) fault.kind = Kind::kCanceled;
  if (fault.kind == Kind::kBrokenLink && cause.details) fault.peer = Decode<std::string>(*cause.details);
  return fault;
}

}  // namespace swarmflow::training
