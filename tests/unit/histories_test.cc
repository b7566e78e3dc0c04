// tests/histories holds runs as they were recorded. Today's code must still replay every one.
#include "swarmflow/testing.h"
#include "swarmflow/training/workflow.h"
#include "tests/support/support.h"
#include "tests/unit/careless_workflow.h"
#include "worker_sdk/client/event_json.h"
#include "workflows/examples/examples.h"
#include "workflows/reporting/progress.h"
#include "workflows/state/migration.h"
#include "workflows/state/saved_run.h"

namespace swarmflow::test {
namespace {

Registry OurWorkflows() {
  Registry code;
  examples::RegisterAll(code);
  training::RegisterWorkflow(code);
  code.Register(kCareless, Careless);
  return code;
}

TEST(RecordedHistories, AllReplay) {
  std::set<std::string> types;
  for (const auto& entry : fs::directory_iterator(SourcePath("tests/histories"))) {
    const fs::path& file = entry.path();
    if (file.extension() != ".json") continue;
    const std::vector<HistoryEvent> history = ReadHistory(file);
    // These inputs hold whole configurations, which gain keys. A live run allows that.
    const bool trains = file.stem() == "sweep" || file.stem().string().starts_with("train-");
    EXPECT_NO_THROW(Replay(OurWorkflows(), history, {.compare_inputs = !trains})) << file;
    types.insert(history.front().attributes["spec"]["workflow_type"]);
  }
  EXPECT_THAT(types, ElementsAre("Account", "Careless", "Expense", "Sweep", "Train", "Trip"));
}

// At every point of its history, as if the release had been stopped there.
TEST(RecordedHistories, AReleasedTrainingRunIsCarriedOverWithItsStepAndItsCheckpoint) {
  for (const char* file :
       {"tests/histories/train-0.1-recovered.json", "tests/histories/train-0.1-continued.json"}) {
    const std::vector<HistoryEvent> history = ReadHistory(SourcePath(file));
    for (auto event = history.begin(); event != history.end(); ++event) {
      if (event->type != "MemoUpdated" || event->attributes["key"] != "progress") continue;
      const auto shown = nlohmann::json(event->attributes["value"]["json"]).get<training::Progress>();
      SCOPED_TRACE(std::format("{} at event {}", file, event->id));
      const training::RunState run(
          training::FromRequest(training::CarryOver({history.begin(), event + 1}), {}));
      const training::Progress carried = training::ProgressOf(run, {}, {});
      ASSERT_EQ(carried.step, shown.step);
      ASSERT_EQ(carried.checkpoint_step, shown.checkpoint_step);
      ASSERT_EQ(carried.settings, shown.settings);
      ASSERT_EQ(carried.status, shown.status);
      ASSERT_EQ(carried.loss, shown.loss);
      ASSERT_EQ(carried.weights_sha256, shown.weights_sha256);
      ASSERT_EQ(carried.steps_recomputed, shown.steps_recomputed);
      // They must be asked for their layers before the run may go back to a checkpoint.
      if (shown.status == "running" && run.HasUnsavedSteps()) ASSERT_FALSE(run.workers.Entries().empty());
    }
  }
}

TEST(RecordedHistories, OneThatTheCodeWouldNotWriteIsReported) {
  std::vector<HistoryEvent> history = ReadHistory(SourcePath("tests/histories/saga.json"));
  history.front().attributes["spec"]["input"]["json"][1] = "boat";
  EXPECT_THAT(MessageOf<ReplayError>([&] { Replay(OurWorkflows(), history); }),
              HasSubstr(R"(with input "boat")"));
  EXPECT_NO_THROW(Replay(OurWorkflows(), history, {.compare_inputs = false}));
  history.erase(history.begin() + 3);
  EXPECT_THAT(MessageOf<ReplayError>([&] { Replay(OurWorkflows(), history); }), HasSubstr("has no event 4"));
  EXPECT_THAT(MessageOf([] { ReadHistory(SourcePath("README.md")); }), HasSubstr("is not a history"));
}

TEST(RecordedHistories, AnEventComesBackFromItsJsonWhole) {
  pb::Event event;
  pb::WorkflowSpec& spec = *event.mutable_workflow_started()->mutable_spec();
  spec.mutable_retry()->add_non_retryable_types("Declined");
  spec.mutable_retry()->set_backoff_coefficient(1.5);
  spec.set_id_reuse(pb::WorkflowSpec::REJECT_DUPLICATE);
  (*spec.mutable_attributes())["key"] = "value";
  for (const char* data : {"", "null", R"({"b": 1,"a":2})", "not JSON \xff"}) {
    for (const auto encoding : {pb::Payload::JSON, pb::Payload::BYTES}) {
      spec.mutable_input()->set_data(data);
      spec.mutable_input()->set_encoding(encoding);
      EXPECT_EQ(internal::ToProto(internal::FromProto(event)).SerializeAsString(), event.SerializeAsString())
          << data;
    }
  }
}

}  // namespace
}  // namespace swarmflow::test
