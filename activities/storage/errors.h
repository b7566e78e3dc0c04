#pragma once

#include <format>
#include <stdexcept>

namespace swarmflow::training {

// A file or a setting is wrong in a way that only a person can mend.
class InputError : public std::runtime_error {
 public:
  template <class... Args>
  explicit InputError(std::format_string<Args...> format, Args&&... args)
      : std::runtime_error(std::format(format, std::forward<Args>(args)...)) {}
};

// A checkpoint is not as it was written. An older checkpoint may still be usable.
class DamagedCheckpoint : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A checkpoint's manifest is missing, though perhaps only from this machine's view of the store.
class MissingCheckpoint : public DamagedCheckpoint {
 public:
  using DamagedCheckpoint::DamagedCheckpoint;
};

}  // namespace swarmflow::training
