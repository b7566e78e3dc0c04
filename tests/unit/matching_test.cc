// Matching alone, with a history whose replies come when the test says.

#include <gtest/gtest.h>

#include <deque>

#include "common/loop/manual_loop.h"
#include "matching/service.h"

namespace swarmflow::test {
namespace {

class SlowHistory final : public matching::Histories {
 public:
  void Ask(pb::TaskRequest request, Callback<pb::TaskReply> done) override {
    unanswered.emplace_back(std::move(request), std::move(done));
  }
  void SetPolled(const QueueKey&, bool) override {}
  void Forget(SessionId) override {}

  std::deque<std::pair<pb::TaskRequest, Callback<pb::TaskReply>>> unanswered;
};

class InstantSessions final : public matching::SessionStore {
 public:
  void Save(pb::Registration, Callback<> done) override { done(); }
  void Delete(SessionId) override {}
  void SaveSettings(pb::TaskQueueSettings, Callback<> done) override { done(); }
};

class RecordingLink final : public matching::Link {
 public:
  void Send(pb::ToWorker message) override {
    for (const pb::Task& task : message.tasks()) delivered.push_back(task.token().seq());
  }
  void Close(const Error&) override {}

  std::vector<std::int64_t> delivered;
};

// One worker, with a slot for one activity.
class Matching : public ::testing::Test {
 protected:
  static constexpr SessionId kWorker = 7;

  Matching() {
    pb::Hello hello;
    pb::Registration& registration = *hello.mutable_registration();
    registration.set_session(kWorker);
    registration.set_task_queue("queue");
    registration.set_activity_slots(1);
    registration.set_workflow_slots(1);
    loop_.Turn([&] { service_.Connect(link_, hello); });
  }

  void Offer(int activity, SessionId running_session = 0) {
    pb::TaskOffer offer;
    offer.set_task_queue("queue");
    offer.mutable_token()->set_seq(activity);
    offer.set_running_session(running_session);
    loop_.Turn([&] { service_.Offer(offer); });
  }

  void OfferSuspect(int seq) {
    pb::TaskOffer offer;
    offer.set_task_queue("queue");
    offer.mutable_token()->set_seq(seq);
    offer.set_isolate_ms(60'000);
    loop_.Turn([&] { service_.Offer(offer); });
  }

  // Ends the worker's session, and gives whom each of its tasks' losses is blamed on.
  std::map<std::int64_t, pb::TaskRequest::Blame> Crash() {
    loop_.Turn([&] {
      service_.Open();
      service_.Disconnect(*link_);
    });
    for (int tick = 0; tick < 120; ++tick) {
      loop_.AdvanceTo(loop_.Now() + Duration(100));
      while (loop_.RunDueTimer()) {
      }
    }
    std::map<std::int64_t, pb::TaskRequest::Blame> blames;
    for (const pb::TaskRequest& request : history_.unanswered | std::views::keys) {
      if (request.has_loss()) blames[request.token().seq()] = request.blame();
    }
    return blames;
  }

  void Report(int activity) {
    pb::FromWorker message;
    message.add_reports()->mutable_token()->set_seq(activity);
    loop_.Turn([&] { service_.Receive(*link_, message); });
  }

  // Answers the oldest request, which must be of this kind.
  void Answer(pb::TaskRequest::KindCase kind, bool granted) {
    ASSERT_FALSE(history_.unanswered.empty());
    auto [request, done] = std::move(history_.unanswered.front());
    history_.unanswered.pop_front();
    ASSERT_EQ(request.kind_case(), kind);
    pb::TaskReply reply;
    reply.set_yes(granted);
    if (granted && request.has_start()) *reply.mutable_task()->mutable_token() = request.token();
    loop_.Turn([&] { done(reply); });
  }

  [[nodiscard]] const std::vector<std::int64_t>& Delivered() const { return link_->delivered; }

 private:
  ManualLoop loop_{TimePoint()};
  SlowHistory history_;
  InstantSessions sessions_;
  std::shared_ptr<RecordingLink> link_ = std::make_shared<RecordingLink>();
  matching::Service service_{loop_, history_, sessions_, Duration(10'000), {}};
};

TEST_F(Matching, ALateReplyToASecondStartDoesNotTakeTheSlotOfAReportedActivity) {
  Offer(1);
  Offer(1, kWorker);  // History has loaded the run again.
  Answer(pb::TaskRequest::kStart, true);
  Report(1);
  Offer(1, kWorker);  // And again, before it has read the report.
  Answer(pb::TaskRequest::kStart, true);
  Answer(pb::TaskRequest::kReport, true);
  Answer(pb::TaskRequest::kStart, false);

  Offer(2);
  Answer(pb::TaskRequest::kStart, true);
  EXPECT_EQ(Delivered(), (std::vector<std::int64_t>{1, 2}));
}

TEST_F(Matching, ASuspectWorkflowTaskIsNotBlamedForTheCrashOfASuspectActivity) {
  OfferSuspect(1);
  Answer(pb::TaskRequest::kStart, true);
  OfferSuspect(kWorkflowTaskSeq);

  auto blames = Crash();

  EXPECT_EQ(blames.at(1), pb::TaskRequest::CULPRIT);
  EXPECT_EQ(blames.at(kWorkflowTaskSeq), pb::TaskRequest::SUSPECT);
}

}  // namespace
}  // namespace swarmflow::test
