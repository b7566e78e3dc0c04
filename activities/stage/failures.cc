#include "activities/stage/failures.h"

#include <iostream>

#include "common/text.h"

namespace swarmflow::training {
namespace {

ApplicationError BackendFailure(const Backend& backend, const std::exception& error) {
  // LibTorch follows its messages with a stack trace.
  const std::string_view whole = error.what();
  const std::string message(whole.substr(0, whole.find('\n')));
  if (backend.IsOutOfMemory(error)) return StageFailure(kOutOfMemory, message);
  if (backend.DeviceWorks()) return StageFailure("Exception", message);
  std::cerr << std::format("error: the device {} has failed, and only a new process can use it again: {}\n",
                           backend.GetDevice().name, Printable(message));
  std::_Exit(1);
}

}  // namespace

std::exception_ptr ClassifyCurrentError(const Backend& backend) {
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
    return std::make_exception_ptr(BackendFailure(backend, error));
  }
}

}  // namespace swarmflow::training
