#pragma once

#include <exception>
#include <string>

#include "activities/backends/backend.h"
#include "activities/storage/errors.h"
#include "activities/storage/store.h"
#include "swarmflow/failure.h"
#include "swarmflow/registry.h"
#include "swarmflow/training/workflow.h"
#include "training_sdk/contract.h"

namespace swarmflow::training {

inline ApplicationError StageFailure(std::string_view type, std::string message) {
  return ApplicationError({.type = std::string(type), .message = std::move(message), .non_retryable = true});
}

inline ApplicationError TransferFailure(const std::string& peer, std::string message) {
  return ApplicationError({.type = std::string(kTransfer),
                           .message = std::move(message),
                           .non_retryable = true,
                           .details = Encode(peer)});
}

inline ApplicationError StalePlacement(std::uint32_t placement) {
  return StageFailure("StalePlacement", std::format("placement {} has been replaced", placement));
}

// Gives the exception being handled the type by which the workflow chooses what to do about it. If
// the device has failed for good, it ends the process, so that a supervisor starts another.
std::exception_ptr ClassifyCurrentError(const Backend& backend);

// Registers `function(context, input)`, whose errors are classified.
template <class R, class Input, class Function>
void RegisterClassified(Registry& registry, const Backend& backend, Activity<R(Input)> activity,
                        const Function& function) {
  registry.Register(activity, [&backend, function](ActivityContext& context, const Input& input) {
    try {
      return function(context, input);
    } catch (const std::exception&) {
      std::rethrow_exception(ClassifyCurrentError(backend));
    }
  });
}

}  // namespace swarmflow::training
