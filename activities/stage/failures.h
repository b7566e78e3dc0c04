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

// Gives the exception being handled the type by which the workflow chooses what to do about it.
inline std::exception_ptr ClassifyCurrentError(const Backend& backend) {
  try {
    throw;
  } catch (const FailureError&) {
    return std::current_exception();
  } catch (const MissingCheckpoint& error) {
    return std::make_exception_ptr(StageFailure(kMissingCheckpoint, error.what()));
  } catch (const DamagedCheckpoint& error) {
    return std::make_exception_ptr(StageFailure(kDamagedCheckpoint, error.what()));
  } catch (const InputError& error) {
    return std::make_exception_ptr(StageFailure(kNeedsOperator, error.what()));
  } catch (const ConfigError& error) {
    return std::make_exception_ptr(StageFailure(kNeedsOperator, error.what()));
  } catch (const std::system_error& error) {
    return std::make_exception_ptr(
        StageFailure(IsTransient(error) ? kStoreTrouble : kNeedsOperator, error.what()));
  } catch (const std::bad_alloc&) {
    return std::make_exception_ptr(StageFailure(kOutOfMemory, "it has run out of memory"));
  } catch (const std::exception& error) {
    // LibTorch follows its messages with a stack trace.
    const std::string_view message = error.what();
    return std::make_exception_ptr(StageFailure(backend.IsOutOfMemory(error) ? kOutOfMemory : "Exception",
                                                std::string(message.substr(0, message.find('\n')))));
  }
}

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
