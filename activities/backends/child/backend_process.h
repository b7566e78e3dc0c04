#pragma once

#include <mutex>
#include <span>
#include <thread>

#include "activities/backends/values.h"
#include "common/process.h"
#include "swarmflow/v1/backend.pb.h"

namespace swarmflow::training {

// A backend's process, and the calls on it. Each calling thread takes a channel of its own: a file in shared
// memory that holds the message and its tensors, and a socket that says when they are there. So a kernel that
// is stuck holds up one thread. The child is killed when this process ends, and this process ends when the
// child does, because its layers are then gone.
class BackendProcess {
 public:
  struct Result {
    v1::BackendReply reply;
    Packed tensors;
  };

  // Call it on the main thread.
  explicit BackendProcess(std::vector<std::string> command);

  // After that long in one call of this thread, the child counts as stuck, and is killed.
  static void LimitThisThreadsCalls(std::int64_t seconds);

  // Safe on any thread. For the reply's errors it throws std::invalid_argument, std::bad_alloc or
  // std::runtime_error.
  Result Call(v1::BackendCall call, std::span<const std::string_view> tensors = {});

 private:
  struct Channel {
    Descriptor socket;
    Descriptor memory;
  };

  Channel TakeChannel();
  void AwaitReply(const Channel& channel);
  [[noreturn]] void EndWithChild();

  std::string program_;
  Descriptor control_;
  std::optional<Process> child_;
  std::mutex mutex_;
  std::vector<Channel> idle_;
  std::jthread watcher_;
};

}  // namespace swarmflow::training
