#include "common/time.h"

#include "history/machine/operations/cron.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

// The next three times after `after`, without their seconds.
std::string NextFirings(const std::string& cron, const std::string& after, const std::string& zone = "") {
  const Result<history::Cron> parsed = history::Cron::Parse(cron, zone);
  if (!parsed) return parsed.error().message;
  std::string times;
  TimePoint time = ParseTime(after).value();
  for (int i = 0; i < 3; ++i) times += FormatTime(time = parsed->Next(time)).substr(0, 16) + ' ';
  return times;
}

TEST(Cron, ReadsListsRangesStepsAndNames) {
  EXPECT_EQ(NextFirings("*/20 9-10 * * *", "2030-01-01T10:20"),
            "2030-01-01T10:40 2030-01-02T09:00 2030-01-02T09:20 ");
  EXPECT_EQ(NextFirings(" 0\t0  1 JAN,Jul * ", "2030-01-01"),
            "2030-07-01T00:00 2031-01-01T00:00 2031-07-01T00:00 ");
  EXPECT_EQ(NextFirings("0 0 * * sat-sun", "2030-01-01"),
            "2030-01-05T00:00 2030-01-06T00:00 2030-01-12T00:00 ");
  EXPECT_EQ(NextFirings("0 0 * * 7", "2030-01-01"), NextFirings("@weekly", "2030-01-01"));
  EXPECT_EQ(NextFirings("0 0 29 2 *", "2030-01-01"), "2032-02-29T00:00 2036-02-29T00:00 2040-02-29T00:00 ");
  EXPECT_EQ(NextFirings("@every 1h30m", "2030-01-01T00:10"),
            "2030-01-01T01:30 2030-01-01T03:00 2030-01-01T04:30 ");
}

TEST(Cron, ADayOfTheMonthOrOfTheWeekWillDo) {
  EXPECT_EQ(NextFirings("0 0 13 * fri", "2030-01-05"), "2030-01-11T00:00 2030-01-13T00:00 2030-01-18T00:00 ");
}

TEST(Cron, ADailyTimeFiresOnceOnTheDaysThatClocksChange) {
  EXPECT_EQ(NextFirings("30 2 * * *", "2030-03-30", "Europe/Paris"),
            "2030-03-30T01:30 2030-03-31T01:00 2030-04-01T00:30 ");
  EXPECT_EQ(NextFirings("30 2 * * *", "2030-10-26", "Europe/Paris"),
            "2030-10-26T00:30 2030-10-27T00:30 2030-10-28T01:30 ");
}

TEST(Cron, AWildcardFollowsTheClocksWhenTheyChange) {
  EXPECT_EQ(NextFirings("*/15 * * * *", "2027-10-31T00:30", "Europe/London"),
            "2027-10-31T00:45 2027-10-31T01:00 2027-10-31T01:15 ");
  EXPECT_EQ(NextFirings("30 * * * *", "2027-10-31T00:00", "Europe/London"),
            "2027-10-31T00:30 2027-10-31T01:30 2027-10-31T02:30 ");
  EXPECT_EQ(NextFirings("*/30 * * * *", "2027-03-28T00:15", "Europe/London"),
            "2027-03-28T00:30 2027-03-28T01:00 2027-03-28T01:30 ");
}

TEST(Cron, TheZoneMayComeFirst) {
  EXPECT_EQ(NextFirings("CRON_TZ=Europe/Oslo 0 6 * * *", "2030-01-01"),
            NextFirings("0 6 * * *", "2030-01-01", "Europe/Oslo"));
  EXPECT_THAT(NextFirings("TZ=Europe/Oslo @daily", "2030-01-01", "Asia/Tokyo"), HasSubstr("give one"));
}

TEST(Cron, WhatCannotFireIsRefusedByName) {
  for (const char* minute : {"60", "5-1", "*/0", "1,", "-", "1-2-3", "/2", "1/2/3", "jan", "1.5"}) {
    EXPECT_THAT(NextFirings(minute + std::string(" * * * *"), "2030-01-01"), HasSubstr("is not a minute"))
        << minute;
  }
  EXPECT_THAT(NextFirings("0 0 30 2 *", "2030-01-01"), HasSubstr("no date matches"));
  EXPECT_THAT(NextFirings("0 0 * * * *", "2030-01-01"), HasSubstr("not a cron expression"));
  EXPECT_THAT(NextFirings("@every 5ms", "2030-01-01"), HasSubstr("1s or more"));
  EXPECT_THAT(NextFirings("@daily", "2030-01-01", "Mars/Olympus"), HasSubstr("no time zone"));
}

TEST(Times, AreReadAsPeopleTypeThem) {
  EXPECT_EQ(ParseDuration(" 2H30m"), 150min);
  EXPECT_EQ(ParseDuration("1.5s250ms"), 1750ms);
  EXPECT_EQ(ParseDuration("0"), 0ms);
  for (const char* wrong : {"", "5", "-1s", "1y", "s", "1e3s", "nans", "infs", "99999999d"})
    EXPECT_EQ(ParseDuration(wrong), std::nullopt) << wrong;
  for (const char* same : {"2030-01-31T12:00:00.000Z", "2030-01-31 12:00", "2030-01-31t13:30:00+01:30",
                           "2030-01-31T07:00-05:00"}) {
    EXPECT_EQ(ParseTime(same).transform(FormatTime), "2030-01-31T12:00:00.000Z") << same;
  }
  for (const char* wrong : {"", "2030-02-30", "31/01/2030", "2030-01-31T25:00", "2030-01-31 noon"})
    EXPECT_EQ(ParseTime(wrong), std::nullopt) << wrong;
}

}  // namespace
}  // namespace swarmflow::test
