#pragma once

#include <string>

#include "swarmflow/cleanup.h"
#include "swarmflow/definitions.h"
#include "swarmflow/failure.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// Something that has gone wrong in a run, by the type that decides what is done about it.
struct Fault {
  enum class Kind : std::uint8_t {
    kWorkerLost,
    kWorkerLeaving,
    kBrokenLink,            // A tensor or a layer could not be moved between the worker and `peer`.
    kStoreTrouble,          // The store is full, or does not answer.
    kBadFiles,              // The worker cannot use the run's files until a person mends something.
    kUnreadableCheckpoint,  // The checkpoint is damaged or missing, or so it seems to the worker.
    kDamagedOuterGradient,  // Or it is missing.
    kLayerMissing,          // The worker does not hold the weights that it was thought to.
    kOutOfMemory,
    kWrongWeights,  // No copy of some layer can be trusted.
    kBadStep,       // A step's result is not finite, or a replica has been outvoted.
    kCanceled,
    kOther,  // The worker has stalled, or failed in a way that has no type.
  };

  // The cause, with the worker's name if it is known.
  [[nodiscard]] std::string Message() const;

  Kind kind = Kind::kOther;
  std::string cause;
  SessionId worker = 0;
  std::string worker_name;
  std::string peer;            // An address.
  Duration detecting{};        // Since that worker's last sign of progress.
  bool in_background = false;  // Only a checkpoint or a sync has failed, and the stages know nothing of it.
};

// The fault behind an activity that has failed on `worker`.
Fault FaultAt(const v1::StageWorker& worker, const Failure& failure);

// How a fault travels up to the supervisor, which recovers from it. The loop never sees one.
class RecoverableFailure : public FailureError {
 public:
  explicit RecoverableFailure(Fault what)
      : FailureError({.type = "RecoverableFailure", .message = what.Message()}), fault(std::move(what)) {}

  Fault fault;
};

// Awaits an activity of `worker`, whose failure becomes a RecoverableFailure.
template <class R>
Task<R> ResultAt(v1::StageWorker worker, Future<R> future) {
  auto result = co_await Try(future);
  if (!result) throw RecoverableFailure(FaultAt(worker, result.error()));
  if constexpr (!std::is_void_v<R>) co_return std::move(*result);
}

}  // namespace swarmflow::training
