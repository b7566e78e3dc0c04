#pragma once

#include <map>
#include <memory>
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// Two workers' sessions, the lower first.
using LinkId = std::pair<std::uint64_t, std::uint64_t>;
inline LinkId LinkBetween(const v1::StageWorker& one, const v1::StageWorker& other) {
  return {std::min(one.session(), other.session()), std::max(one.session(), other.session())};
}

// Whether the link is only a copy within one machine. Measuring that would measure how busy the machine is.
inline bool IsLocal(const v1::StageWorker& one, const v1::StageWorker& other, const v1::LinkSpeed& speed) {
  return one.host() == other.host() && speed.bytes_per_second() >= 25e6;
}

// The links between workers, as the planner sees them. One that has not been measured costs nothing, so a
// plan may use it, and it is then measured before that plan is followed.
class Network {
 public:
  Network() = default;
  // `work_per_second` is what a candidate's core of speed 1 does, in LayerCost times microbatches.
  Network(std::map<LinkId, v1::LinkSpeed> links, double work_per_second)
      : links_(std::make_shared<std::map<LinkId, v1::LinkSpeed>>(std::move(links))),
        work_per_second_(work_per_second) {}

  [[nodiscard]] bool IsMeasured(const v1::StageWorker& one, const v1::StageWorker& other) const {
    return links_ && links_->contains(LinkBetween(one, other));
  }
  // Null if it costs nothing.
  [[nodiscard]] const v1::LinkSpeed* Between(const v1::StageWorker& one, const v1::StageWorker& other) const {
    const v1::LinkSpeed* speed = IsMeasured(one, other) ? &links_->at(LinkBetween(one, other)) : nullptr;
    return speed == nullptr || IsLocal(one, other, *speed) ? nullptr : speed;
  }

  // The planner counts time in the work that such a core would do meanwhile.
  [[nodiscard]] double TimeOf(double seconds) const { return seconds * work_per_second_; }
  [[nodiscard]] double TransferTime(const v1::StageWorker& one, const v1::StageWorker& other,
                                    double bytes) const {
    const v1::LinkSpeed* speed = Between(one, other);
    return speed == nullptr ? 0 : TimeOf(bytes / speed->bytes_per_second());
  }
  [[nodiscard]] double RoundTripTime(const v1::StageWorker& one, const v1::StageWorker& other) const {
    const v1::LinkSpeed* speed = Between(one, other);
    return speed == nullptr ? 0 : TimeOf(speed->round_trip_seconds());
  }

 private:
  std::shared_ptr<const std::map<LinkId, v1::LinkSpeed>> links_;
  double work_per_second_ = 0;
};

}  // namespace swarmflow::training
