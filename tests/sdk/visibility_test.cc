// Finding and deleting runs, and schedules.
#include "common/time.h"
#include "tests/sdk/fixture.h"

namespace swarmflow::test {
namespace {

class SdkLists : public SdkFixture {
 protected:
  // The last letters of the ids of this test's runs that match, a page of two at a time.
  std::string Find(RunFilter filter) {
    filter.task_queue = id;
    std::string found;
    RunPage page;
    do {
      page = client.List(filter, 2, page.next_page_token);
      for (const RunSummary& run : page.runs) found += run.workflow_id.back();
    } while (!page.next_page_token.empty());
    EXPECT_EQ(client.Count(filter), found.size());
    return found;
  }

  // Starts it in a millisecond of its own.
  TimePoint Add(char name, const std::map<std::string, std::string>& attributes,
                Workflow<std::string()> workflow = kWaiter) {
    const TimePoint before = last_start_;
    Eventually([&] { return (environment ? environment->Now() : WallClock()) > before; });
    client.Start(workflow, Here({.id = id + name, .attributes = attributes}));
    return last_start_ = client.Describe(id + name).start_time;
  }

 private:
  TimePoint last_start_;
};

TEST_P(SdkLists, RunsAreFoundByStatusTypeTimeAndAttribute) {
  Deploy([](WorkflowContext& context) -> Task<std::string> {
    context.SetAttribute("team", "red");
    context.SetAttribute("size", "");
    co_return co_await context.Receive(kEnd);
  });
  const std::string awkward = R"('); -- "\ {é})";
  Add('a', {{"team", "red"}, {"size", "1"}});
  Add('b', {{"team", "blue"}, {awkward, awkward}});
  const TimePoint middle = Add('c', {{"size", "1"}}, kPlay);
  Add('d', {});
  Add('e', {{"team", "red"}});
  client.Terminate(id + 'a');
  client.Send(id + 'b', kEnd, "fail");
  AwaitStatus(id + 'b', RunStatus::kFailed);
  AwaitEvent("AttributeUpdated", id + 'c');

  EXPECT_EQ(Find({}), "edcba");
  EXPECT_EQ(Find({.statuses = {RunStatus::kRunning}}), "edc");
  EXPECT_EQ(Find({.statuses = {RunStatus::kFailed, RunStatus::kTerminated}}), "ba");
  EXPECT_EQ(Find({.workflow_type = "Play"}), "c");
  EXPECT_EQ(Find({.started_from = middle}), "edc");
  EXPECT_EQ(Find({.started_before = middle}), "ba");
  EXPECT_EQ(Find({.closed_from = middle}), "ba");
  EXPECT_EQ(Find({.closed_before = middle + 24h}), "ba");
  EXPECT_EQ(Find({.closed_before = middle}), "");
  EXPECT_EQ(Find({.attributes = {{"team", "red"}}}), "eca");
  EXPECT_EQ(Find({.attributes = {{"team", "red"}, {"size", "1"}}}), "a");
  EXPECT_EQ(Find({.attributes = {{awkward, awkward}}}), "b");
  EXPECT_EQ(client.List({.workflow_id = id + 'b'}).runs.at(0).attributes.at(awkward), awkward);
  EXPECT_EQ(RefusalOf([&] { std::ignore = client.List({}, 2, "nonsense"); }),
            RpcError::Code::kInvalidArgument);
}

TEST_P(SdkLists, DeletingTerminatesAndRemovesEveryRunOfTheId) {
  const auto parent = [](WorkflowContext& context) -> Task<std::string> {
    co_return co_await context.StartChild(kWaiter, {.id = context.Info().workflow_id + 'c'}).result;
  };
  Start(kWaiter);
  const auto second = Begin(parent, {.id_conflict = IdConflict::kTerminateExisting});
  AwaitEvent("ChildStarted");
  client.Delete(id);
  EXPECT_EQ(client.Count({.workflow_id = id}), 0);
  EXPECT_EQ(RefusalOf([&] { std::ignore = client.History(id, second.first_run_id); }),
            RpcError::Code::kNotFound);
  EXPECT_EQ(RefusalOf([&] { client.Delete(id); }), RpcError::Code::kNotFound);
  AwaitStatus(id + 'c', RunStatus::kTerminated);
  EXPECT_TRUE(client.Start(kWaiter, Here({.id_reuse = IdReuse::kReject})).started);
}

TEST_P(SdkLists, AScheduleIsKeptTriggeredChangedAndDeleted) {
  Deploy(nullptr);
  ScheduleSpec spec{"0 0 29 2 *", {kWaiter, {.task_queue = id, .attributes = {{"from", id}}}}};
  client.CreateSchedule(id, spec);
  EXPECT_EQ(RefusalOf([&] { client.CreateSchedule(id, spec); }), RpcError::Code::kAlreadyExists);
  const auto trigger = [&] {
    client.TriggerSchedule(id);
    ScheduleInfo::Firing last;
    Eventually(
        [&] { return !((last = client.DescribeSchedule(id).firings.back()).run_id + last.refusal).empty(); });
    return last;
  };
  client.PauseSchedule(id, "for now");
  EXPECT_EQ(trigger().workflow_id, id);
  EXPECT_THAT(trigger().refusal, HasSubstr("skipped"));
  spec.overlap = ScheduleSpec::Overlap::kTerminateOther;
  client.UpdateSchedule(id, spec);
  EXPECT_EQ(trigger().refusal, "");
  spec.overlap = ScheduleSpec::Overlap::kAllow;
  client.UpdateSchedule(id, spec);
  EXPECT_NE(trigger().workflow_id, trigger().workflow_id);
  EXPECT_EQ(client.Count({.statuses = {RunStatus::kRunning}, .attributes = {{"from", id}}}), 3);
  EXPECT_EQ(client.DescribeSchedule(id).note, "for now");
  EXPECT_TRUE(std::ranges::contains(client.Schedules(), id, &ScheduleInfo::id));
  client.DeleteSchedule(id);
  EXPECT_EQ(RefusalOf([&] { client.TriggerSchedule(id); }), RpcError::Code::kNotFound);
  EXPECT_EQ(RefusalOf([&] { std::ignore = client.DescribeSchedule(id); }), RpcError::Code::kNotFound);
}

INSTANTIATE_TEST_SUITE_P(All, SdkLists, kEverywhere, ModeName);

}  // namespace
}  // namespace swarmflow::test
