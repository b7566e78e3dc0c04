// Which task goes to which worker, and when.
#include "matching/task_queues.h"
#include "common/loop/manual_loop.h"
#include "tests/support/support.h"

namespace swarmflow::test {
namespace {

class TaskQueues : public ::testing::Test {
 protected:
  matching::Session& AddWorker(SessionId id, std::uint32_t slots, const std::vector<std::string>& types = {},
                               const std::string& build_id = "") {
    pb::Registration registration;
    registration.set_session(id);
    registration.set_activity_slots(slots);
    registration.set_build_id(build_id);
    registration.mutable_activity_types()->Assign(types.begin(), types.end());
    matching::Session& session = sessions_.try_emplace(id, loop_, registration).first->second;
    session.has_reported_in = true;
    queues.AddPoller(session);
    return session;
  }

  void Offer(const std::string& workflow_id, int count = 1,
             const std::function<void(pb::TaskOffer&)>& adjust = nullptr) {
    for (; count > 0; --count) {
      pb::TaskOffer offer;
      offer.mutable_token()->set_workflow_id(workflow_id);
      offer.mutable_token()->set_seq(++offered_);
      offer.set_time_ms(offered_);
      offer.set_type("Work");
      if (adjust) adjust(offer);
      queues.Push(offer);
    }
  }

  // Each match is the workflow's id, an @ and the session.
  std::vector<std::string> Matches(Duration time = {}) {
    std::vector<std::string> matches;
    while (const auto match = queues.NextMatch(TimePoint(1h + time))) {
      match->session->Assign(match->token, /*uses_slot=*/true);
      matches.push_back(std::format("{}@{}", match->token.workflow_id(), match->session->Id()));
    }
    return matches;
  }

 private:
  ManualLoop loop_{TimePoint()};
  std::map<SessionId, matching::Session> sessions_;
  int offered_ = 0;

 protected:
  matching::TaskQueues queues{sessions_, [](const QueueKey&, bool) {}};
  pb::TaskQueueSettings settings;
};

auto With(std::uint32_t level, const std::string& key) {
  return [=](pb::TaskOffer& offer) {
    offer.mutable_priority()->set_level(level);
    offer.mutable_priority()->set_fairness_key(key);
  };
}

TEST_F(TaskQueues, LevelsGoInOrderAndKeysTakeTurnsWithinOne) {
  Offer("low", 1, With(4, "a"));
  Offer("many", 3, With(0, "a"));
  Offer("few", 2, With(3, "b"));
  Offer("urgent", 1, With(1, "a"));
  AddWorker(1, 100);
  EXPECT_THAT(Matches(), ElementsAre("urgent@1", "many@1", "few@1", "many@1", "few@1", "many@1", "low@1"));
}

TEST_F(TaskQueues, ATaskThatNobodyHasTheTypeOfHoldsUpNoOther) {
  Offer("rare", 1, [](pb::TaskOffer& offer) { offer.set_type("Rare"); });
  Offer("usual", 2);
  AddWorker(1, 100, {"Work", "Other"});
  EXPECT_THAT(Matches(), ElementsAre("usual@1", "usual@1"));
  AddWorker(2, 100, {"Rare"});
  EXPECT_THAT(Matches(), ElementsAre("rare@2"));
}

TEST_F(TaskQueues, ARampTakesItsShareOfWorkflowsAndAPinOverridesIt) {
  settings.mutable_builds()->set_current("gone");
  queues.Configure(settings);
  AddWorker(1, 9999, {}, "v1");
  AddWorker(2, 9999, {}, "v2");
  for (int i = 0; i < 1000; ++i) Offer(std::to_string(i));
  Offer("pinned", 1, [](pb::TaskOffer& offer) { offer.set_build_id("v2"); });
  EXPECT_THAT(Matches(), ElementsAre("pinned@2"));

  settings.mutable_builds()->set_current("v1");
  settings.mutable_builds()->set_ramp("v2");
  settings.mutable_builds()->set_ramp_percent(20);
  queues.Configure(settings);
  const std::vector<std::string> matches = Matches();
  EXPECT_EQ(matches.size(), 1000);
  const auto ramped =
      std::ranges::count_if(matches, [](const std::string& match) { return match.ends_with("@2"); });
  EXPECT_NEAR(static_cast<double>(ramped), 200, 40);
}

TEST_F(TaskQueues, ARateHoldsAcrossWorkersHoweverLateTheTimerFiresAndSavesNothingUp) {
  settings.mutable_limits()->set_per_second(50);
  queues.Configure(settings);
  for (const SessionId id : {1, 2, 3}) AddWorker(id, 9999);
  Offer("any", 2000);
  std::size_t started = 0;
  for (Duration time{}; time < 10s; time = queues.ThrottledUntil() - TimePoint(1h) + 7ms)
    started += Matches(time).size();
  EXPECT_NEAR(static_cast<double>(started), 500, 2);
  EXPECT_EQ(Matches(1h).size(), 2);
}

TEST_F(TaskQueues, ConcurrencyCountsEveryWorkerAndAssumesTheWorstOfOneThatHasNotReportedIn) {
  settings.mutable_limits()->set_at_once(3);
  queues.Configure(settings);
  matching::Session& first = AddWorker(1, 10);
  matching::Session& stored = AddWorker(2, 10);
  stored.has_reported_in = false;
  Offer("any", 10);
  EXPECT_THAT(Matches(), ElementsAre());
  stored.has_reported_in = true;
  queues.NoteRoom(stored);
  EXPECT_EQ(Matches().size(), 3);
  first.Release(std::string(first.Assignments().begin()->first));
  queues.NoteRoom(first);
  EXPECT_EQ(Matches().size(), 1);
}

}  // namespace
}  // namespace swarmflow::test
