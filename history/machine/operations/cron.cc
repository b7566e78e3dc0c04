#include "history/machine/operations/cron.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <charconv>
#include <map>

namespace swarmflow::history {
namespace {

namespace chrono = std::chrono;

constexpr Duration kShortestInterval = chrono::seconds(1);
// The longest gap between two 29ths of February that are the same day of the week.
constexpr chrono::days kLongestGap{41 * 366};

struct CronField {
  std::string_view name;
  int least;
  int most;
  std::string_view names;  // Three-letter names for the values from `least` upward.
};

constexpr std::array<CronField, 5> kCronFields = {
    {{"minute", 0, 59},
     {"hour", 0, 23},
     {"day of the month", 1, 31},
     {"month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"},
     {"day of the week", 0, 7, "sun mon tue wed thu fri sat"}}};

std::optional<int> ParseValue(const std::string& text, const CronField& field) {
  const std::size_t name = text.size() == 3 ? field.names.find(text) : std::string::npos;
  if (name != std::string::npos) return field.least + static_cast<int>(name / 4);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool valid =
      error == std::errc() && end == text.data() + text.size() && value >= field.least && value <= field.most;
  return valid ? std::optional(value) : std::nullopt;
}

// A list of "*", "N" and "N-M", each with an optional "/STEP".
std::optional<std::bitset<64>> ParseValues(const std::string& text, const CronField& field) {
  std::bitset<64> values;
  for (const std::string_view item : absl::StrSplit(text, ',')) {
    const std::vector<std::string> parts = absl::StrSplit(item, '/');
    if (parts.size() > 2 || parts.front().empty()) return std::nullopt;
    const std::vector<std::string> ends = absl::StrSplit(parts.front(), '-');
    const bool all = parts.front() == "*";
    const bool open_ended = all || (parts.size() == 2 && ends.size() == 1);
    const std::optional<int> first = all ? field.least : ParseValue(ends.front(), field);
    std::optional<int> last = open_ended ? field.most : ParseValue(ends.back(), field);
    if (ends.size() == 2 && ends.back() == "sun" && last == 0 && first != 0) last = 7;
    const std::optional<int> step = parts.size() == 2 ? ParseValue(parts.back(), {"", 1, field.most}) : 1;
    if (ends.size() > 2 || !first || !last || !step || *first > *last) return std::nullopt;
    for (int value = *first; value <= *last; value += *step) values.set(value);
  }
  return values;
}

std::vector<std::string> WordsOf(std::string_view expression) {
  static const std::map<std::string, std::string> names = {
      {"@hourly", "0 * * * *"},  {"@daily", "0 0 * * *"},   {"@midnight", "0 0 * * *"},
      {"@weekly", "0 0 * * 0"},  {"@monthly", "0 0 1 * *"}, {"@yearly", "0 0 1 1 *"},
      {"@annually", "0 0 1 1 *"}};
  std::string text = absl::AsciiStrToLower(absl::StripAsciiWhitespace(expression));
  if (const auto named = names.find(text); named != names.end()) text = named->second;
  return absl::StrSplit(text, absl::ByAnyChar(" \t"), absl::SkipEmpty());
}

}  // namespace

Result<Cron> Cron::Parse(std::string_view expression, std::string_view time_zone) {
  expression = absl::StripAsciiWhitespace(expression);
  if (const std::string lower = absl::AsciiStrToLower(expression);
      lower.starts_with("cron_tz=") || lower.starts_with("tz=")) {
    const std::string_view prefix = expression.substr(0, expression.find_first_of(" \t"));
    const std::string_view named = prefix.substr(prefix.find('=') + 1);
    if (!time_zone.empty() && time_zone != named) {
      return Refuse(Code::kInvalidArgument,
                    "the expression names the time zone '{}', and the schedule '{}'; give one", named,
                    time_zone);
    }
    time_zone = named;
    expression.remove_prefix(prefix.size());
  }
  Cron cron;
  try {
    cron.zone_ = chrono::locate_zone(time_zone.empty() ? "UTC" : time_zone);
  } catch (const std::runtime_error&) {
    return Refuse(Code::kInvalidArgument, "there is no time zone '{}'; give a name such as Europe/Paris",
                  time_zone);
  }
  const std::vector<std::string> words = WordsOf(expression);
  if (words.size() == 2 && words.front() == "@every") {
    cron.interval_ = ParseDuration(words.back()).value_or(Duration(0));
    if (cron.interval_ >= kShortestInterval) return cron;
    return Refuse(Code::kInvalidArgument, "'{}' is not an interval of 1s or more, such as 90s or 2h30m",
                  words.back());
  }
  if (words.size() != kCronFields.size()) {
    return Refuse(
        Code::kInvalidArgument,
        "'{}' is not a cron expression; write 'MINUTE HOUR DAY MONTH WEEKDAY', '@daily' or '@every 90s'",
        expression);
  }
  const std::array targets = {&cron.minutes_, &cron.hours_, &cron.days_, &cron.months_, &cron.weekdays_};
  for (const auto& [word, field, target] : std::views::zip(words, kCronFields, targets)) {
    const std::optional<Values> values = ParseValues(word, field);
    if (!values) {
      return Refuse(Code::kInvalidArgument,
                    "'{}' is not a {}; write *, or values and ranges from {} to {}, as in 1,3-5 or */2", word,
                    field.name, field.least, field.most);
    }
    *target = *values;
  }
  if (cron.weekdays_[7]) cron.weekdays_.set(0);
  cron.either_day_ = !words[2].starts_with('*') && !words[4].starts_with('*');
  cron.follows_clock_ = words[0].starts_with('*') || words[1].starts_with('*');
  if (cron.Next(TimePoint()) == kNever)
    return Refuse(Code::kInvalidArgument, "no date matches '{}'", expression);
  return cron;
}

bool Cron::FiresOn(chrono::local_days day) const {
  const chrono::year_month_day date(day);
  const bool by_date = days_[static_cast<unsigned>(date.day())];
  const bool by_weekday = weekdays_[chrono::weekday(day).c_encoding()];
  return months_[static_cast<unsigned>(date.month())] &&
         (either_day_ ? by_date || by_weekday : by_date && by_weekday);
}

TimePoint Cron::Next(TimePoint time) const {
  if (interval_ != Duration(0)) return time - (time.time_since_epoch() % interval_) + interval_;
  if (!follows_clock_) {
    for (LocalTime local = NextLocal(zone_->to_local(time)); local != LocalTime::max();
         local = NextLocal(local)) {
      if (const TimePoint next = zone_->to_sys(local, chrono::choose::earliest); next > time) return next;
    }
    return kNever;
  }
  // Each pass looks within one stretch of time in which the clocks do not change.
  for (chrono::sys_info stretch = zone_->get_info(time + Duration(1));;
       stretch = zone_->get_info(stretch.end)) {
    const LocalTime local = NextLocal(LocalTime(time.time_since_epoch() + stretch.offset));
    if (local == LocalTime::max()) return kNever;
    const TimePoint next(local.time_since_epoch() - stretch.offset);
    if (chrono::floor<chrono::seconds>(next) < stretch.end) return next;
    time = stretch.end - Duration(1);
    const LocalTime skipped_to(stretch.end.time_since_epoch() + zone_->get_info(stretch.end).offset);
    if (local < skipped_to) return stretch.end;
  }
}

Cron::LocalTime Cron::NextLocal(LocalTime local) const {
  const chrono::local_days today = chrono::floor<chrono::days>(local);
  for (chrono::local_days day = today; day < today + kLongestGap; ++day) {
    if (!FiresOn(day)) continue;
    for (int minute = 0; minute < 24 * 60; ++minute) {
      const auto candidate = day + chrono::minutes(minute);
      if (hours_[minute / 60] && minutes_[minute % 60] && candidate > local) return candidate;
    }
  }
  return LocalTime::max();
}

}  // namespace swarmflow::history
