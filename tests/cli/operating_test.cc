// swarmctl's commands for deploys and incidents.
#include "tests/support/training_support.h"

namespace swarmflow::test {
namespace {

using Words = std::vector<std::string>;

constexpr Workflow<int()> kBill{"Bill"};
constexpr Activity<int()> kCharge{"Charge"};

class Operating : public ::testing::Test {
 protected:
  Operating() { SharedCluster().MakeClient().CreateNamespace({space}); }

  [[nodiscard]] Words Addressed(Words words) const {
    words.insert(words.begin(), {"--address", SharedCluster().ServerAddress(), "--namespace", space});
    return words;
  }
  ProgramOutput Run(Words words) const { return Swarmctl(Addressed(std::move(words))); }
  nlohmann::json Json(Words words) const { return SwarmctlJson(Addressed(std::move(words))); }

  void Serve(const std::string& build_id) {
    workers.emplace_back(client, WorkerOptions{.task_queue = "shop", .build_id = build_id},
                         [](Registry& each) {
                           each.Register(kBill, [](WorkflowContext& context) -> Task<int> {
                             co_return co_await context.Execute(kCharge, {.start_to_close = 1h});
                           });
                           each.Pin(kBill);
                         });
    WaitUntil([&] { return client.Workers().size() == workers.size(); });
  }
  void StartBill(const std::string& id, Words more = {}) const {
    more.insert(more.begin(), {"workflow", "start", "--type", "Bill", "-t", "shop", "--id", id});
    Json(std::move(more));
  }
  [[nodiscard]] std::string States() const {
    std::string states;
    for (const nlohmann::json& build : Json({"build", "list"}))
      states += build["state"].get<std::string>() + " ";
    return states;
  }

  const std::string space = UniqueName();
  const Client client{{.address = SharedCluster().ServerAddress(), .namespace_name = space}};
  std::list<WorkerThread> workers;
};

TEST_F(Operating, ABuildIsRampedPromotedRolledBackAndFreed) {
  Serve("v1");
  EXPECT_THAT(Run({"build", "promote", "v2", "-t", "shop"}).errors,
              HasSubstr("no worker of build 'v2' polls"));
  Json({"build", "promote", "v1", "-t", "shop"});
  StartBill("old");
  WaitUntil([&] { return client.Describe("old").build_id == "v1"; });
  Serve("v2");
  EXPECT_THAT(Run({"build", "ramp", "v2", "--percent", "10", "-t", "shop"}).output,
              HasSubstr("ramping at 10%"));
  Json({"build", "rollback", "-t", "shop"});
  EXPECT_EQ(States(), "current free ");
  Json({"build", "promote", "v2", "-t", "shop"});
  EXPECT_EQ(States(), "draining current ");
  EXPECT_EQ(Json({"workflow", "move", "--all", "--build-id", "v1", "--to-build", "v2", "--yes"})["done"], 1);
  WaitUntil([&] { return States() == "free current "; });
  Json({"build", "rollback", "-t", "shop"});
  WaitUntil([&] { return States() == "current draining "; });
  Json({"build", "clear", "-t", "shop"});
  EXPECT_EQ(States(), "serving serving ");
}

TEST_F(Operating, AStuckActivityIsFoundAndCompletedByHand) {
  Serve("v1");
  StartBill("small", {"--typed-attribute", "cents=90", "--typed-attribute", "due=2030-01-31"});
  StartBill("large", {"--typed-attribute", "cents=1000", "--priority", "1", "--fairness-key", "a"});
  WaitUntil([&] { return client.DescribeTaskQueue("shop").activities.tasks == 2; });
  EXPECT_THAT(Run({"workflow", "list", "--stuck", "--where", "cents >= 100"}).output,
              AllOf(HasSubstr("large"), Not(HasSubstr("small")),
                    HasSubstr("no worker of build 'v1' polls task queue 'shop' for activities")));
  EXPECT_EQ(Json({"workflow", "count", "--where", "due<2030-02-01"})["count"], 1);
  EXPECT_THAT(Run({"workflow", "list", "--where", "cents>many"}).errors, HasSubstr("neither a number"));
  EXPECT_THAT(Run({"workflow", "result", "large", "--timeout", "10ms"}).errors,
              HasSubstr("is still running"));
  Json({"activity", "pause", "large", "--number", "1"});
  EXPECT_THAT(Run({"workflow", "describe", "large"}).output, HasSubstr("activity Charge (#1) is paused"));
  Json({"activity", "complete", "large", "--number", "1", "--result", "7"});
  EXPECT_EQ(Json({"workflow", "result", "large"}), 7);
  Json({"activity", "fail", "small", "--number", "1", "--reason", "no card"});
  EXPECT_THAT(Run({"workflow", "result", "small"}).errors, HasSubstr("no card"));
}

TEST_F(Operating, AFilterThatWouldSelectMoreThanWasMeantIsRefusedAndAPipeGetsAWholeList) {
  for (int i = 0; i < 101; ++i)
    client.Start(kBill, {.id = std::to_string(i), .task_queue = i == 0 ? "other" : "shop"});
  for (const Words& wrong : {Words{"terminate", "1", "--status", "failed"},
                             {"terminate", "1", "--all", "--yes"},
                             {"delete", "--all", "--yes", "--type", ""},
                             {"cancel", "--all", "--yes", "--status", "failed"},
                             {"signal", "--all", "--yes", "--name", "x", "--memo", "a=b"}}) {
    Words words = {"workflow"};
    words.append_range(wrong);
    EXPECT_EQ(Run(words).status, 2) << wrong.front();
  }
  EXPECT_EQ(Json({"workflow", "list", "--status", "running"}).size(), 101);
  EXPECT_EQ(Json({"workflow", "signal", "--all", "-t", "other", "--name", "x", "--yes"})["done"], 1);
  Json({"task-queue", "limit", "mail", "--per-second", "0.5"});
  EXPECT_THAT(Run({"task-queue", "limit", "mail", "--at-once", "3"}).output,
              HasSubstr("0.5 a second, 3 at once"));
  EXPECT_EQ(Json({"task-queue", "list"}).size(), 3);
}

}  // namespace
}  // namespace swarmflow::test
