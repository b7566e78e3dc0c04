#pragma once

#include <bitset>
#include <string_view>

#include "common/result.h"
#include "common/time.h"

namespace swarmflow::history {

// The times at which a schedule fires.
class Cron {
 public:
  // Takes crontab's five fields and its names such as "@daily", or "@every 90s". The zone may also come
  // first, as CRON_TZ=NAME, and is UTC if there is none. Refuses an expression that never fires.
  static Result<Cron> Parse(std::string_view expression, std::string_view time_zone);

  // The first time after `time`. A local time that the clocks skip counts as the moment that they skip
  // it, and one that they repeat counts once, unless the minute or the hour is a wildcard.
  [[nodiscard]] TimePoint Next(TimePoint time) const;

 private:
  using Values = std::bitset<64>;

  using LocalTime = std::chrono::local_time<Duration>;

  [[nodiscard]] LocalTime NextLocal(LocalTime local) const;
  [[nodiscard]] bool FiresOn(std::chrono::local_days day) const;

  Duration interval_{};  // If not zero, the schedule fires at multiples of this since 1970.
  const std::chrono::time_zone* zone_ = nullptr;
  Values minutes_, hours_, days_, months_, weekdays_;
  bool follows_clock_ = false;  // As in cron(8): the minute or the hour is a wildcard.
  bool either_day_ =
      false;  // As in crontab: with both restricted, a day of the month or of the week will do.
};

}  // namespace swarmflow::history
