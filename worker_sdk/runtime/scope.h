#pragma once

#include "swarmflow/future.h"

namespace swarmflow::internal {

// A cancellation scope. It settles when it is canceled, and from then on cancels whatever joins it.
class Scope final : public Slot, public std::enable_shared_from_this<Scope> {
 public:
  explicit Scope(RunQueue* run_queue);

  // A member may be another scope. Members are canceled in the order in which they joined.
  void Add(const std::shared_ptr<Slot>& member);

 private:
  std::vector<std::weak_ptr<Slot>> members_;
};

}  // namespace swarmflow::internal
