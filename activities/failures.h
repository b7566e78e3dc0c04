#pragma once

#include <exception>
#include <string>

#include "activities/storage/errors.h"
#include "swarmflow/failure.h"
#include "workflows/contract.h"

namespace swarmflow::training {

inline ApplicationError StageFailure(std::string_view type, std::string message) {
  return ApplicationError({.type = std::string(type), .message = std::move(message), .non_retryable = true});
}

// Gives the exception being handled the type by which the workflow chooses what to do about it.
inline std::exception_ptr ClassifyCurrentError() {
  try {
    throw;
  } catch (const FailureError&) {
    return std::current_exception();
  } catch (const DamagedCheckpoint& error) {
    return std::make_exception_ptr(StageFailure(kDamagedCheckpoint, error.what()));
  } catch (const InputError& error) {
    return std::make_exception_ptr(StageFailure(kNeedsOperator, error.what()));
  } catch (const std::system_error& error) {
    return std::make_exception_ptr(StageFailure(kNeedsOperator, error.what()));
  } catch (const std::exception& error) {
    // LibTorch follows its messages with a stack trace.
    const std::string_view message = error.what();
    return std::make_exception_ptr(
        StageFailure("Exception", std::string(message.substr(0, message.find('\n')))));
  }
}

}  // namespace swarmflow::training
