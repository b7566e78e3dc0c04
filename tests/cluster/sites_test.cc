// Training over slow links, and in sites that accept no connections. They share only a server and S3.

#include <print>
#include "activities/client/config_file.h"
#include "activities/client/training_client.h"
#include "activities/formats/step_log.h"
#include "activities/storage/run_folder.h"
#include "tests/cluster/object_store.h"
#include "training_sdk/runs.h"

namespace swarmflow::test {
namespace {

using training::Progress;

constexpr const char* kText = "s3://runs/text";

// Workers on one host, whose zone has its name.
class Site {
 public:
  Site(const Deployment& cluster, std::string name, std::optional<LinkShape> shape = std::nullopt)
      : host(shape), cluster_(cluster), name_(std::move(name)) {}

  void AddWorker(const std::string& roles = "stages") {
    const std::string name = std::format("{}{}", name_, ++added_);
    std::vector<std::string> command = {ProgramPath("swarmflow-worker"),
                                        "--address",
                                        cluster_.OptionsFor("writer").address,
                                        "--name",
                                        name,
                                        "--roles",
                                        roles,
                                        "--listen",
                                        host.Address() + ":0",
                                        "--zone",
                                        name_,
                                        "--host",
                                        name_,
                                        "--cores",
                                        "1",
                                        "--allow-root",
                                        "s3://runs"};
    command.append_range(cluster_.CredentialFlags("writer"));
    const fs::path log = cluster_.Path() / (name + ".log");
    workers_.push_back(std::make_unique<Process>(
        ProcessOptions{.command = command, .output = log, .errors = log, .prepare = host.Enter()}));
  }

  Host host;

 private:
  const Deployment& cluster_;
  const std::string name_;
  int added_ = 0;
  std::vector<std::unique_ptr<Process>> workers_;
};

// A server, with the run's workflow beside it.
class SiteRun {
 public:
  explicit SiteRun(const std::string& lease = "10") : cluster({.server_flags = {"--worker-lease", lease}}) {
    cluster.AddServer("server", "history,matching");
    cluster.AwaitSettled();
    cluster.AddTrainer("workflows", {"--roles", "workflows"});
    client.emplace(cluster.MakeClient());
  }
  SiteRun(const SiteRun&) = delete;
  SiteRun& operator=(const SiteRun&) = delete;
  ~SiteRun() {
    if (::testing::Test::HasFailure() || std::uncaught_exceptions() > 0)
      std::println("{}", Decode<std::string>(client->Describe("run").memo["events"]));
  }

  Site& AddSite(const std::string& name, int workers, std::optional<LinkShape> shape = std::nullopt) {
    Site& site = sites_.emplace_back(cluster, name, shape);
    for (int i = 0; i < workers; ++i) site.AddWorker();
    workers_ += workers;
    WaitUntil([&] { return client->Workers("training").size() > workers_; });
    return site;
  }

  void Start(training::Config config) {
    config.data.path = kText;
    config.checkpoint.dir = folder;
    training::StartOrAttach(*client, "run", {}, {config}, /*check_files=*/false);
  }

  [[nodiscard]] Progress Now() const { return training::DescribeTraining(*client, "run").progress; }

  Progress Await(const std::function<bool(const Progress&)>& condition, Duration patience = 1min) const {
    Progress progress;
    WaitUntil(
        [&] {
          std::this_thread::sleep_for(100ms);
          return condition(progress = Now());
        },
        patience);
    return progress;
  }

  // While the run is paused, nothing is on its way.
  std::int64_t PauseAfter(std::int64_t step) const {
    Await([&](const Progress& run) { return run.step >= step; }, 10min);
    client->Send("run", training::kControl, training::Control::kPause);
    return Await([](const Progress& run) { return run.status == "paused"; }).step;
  }

  // What each site sends for a step, between two looks that are about that many steps apart.
  [[nodiscard]] std::vector<double> BytesInStep(std::int64_t steps) const {
    const std::int64_t first = Await([](const Progress& run) { return run.step >= 5; }).step;
    std::vector<double> bytes;
    for (const Site& site : sites_) bytes.push_back(-static_cast<double>(site.host.SentBytes()));
    const std::int64_t last =
        Await([&](const Progress& run) { return run.step >= first + steps; }, 10min).step;
    for (const auto& [sent, site] : std::views::zip(bytes, sites_))
      sent = (sent + static_cast<double>(site.host.SentBytes())) / static_cast<double>(last - first);
    return bytes;
  }

  // Between the ends of two steps, by the run's log.
  [[nodiscard]] double StepsPerSecond(std::int64_t first, std::int64_t last) const {
    std::map<std::int64_t, std::int64_t> times;
    for (const training::LoggedStep& line : training::StepsOf(*client, "run")) {
      if (line.loss) times[line.step] = line.time_ms;
    }
    return 1000 * static_cast<double>(last - first) / static_cast<double>(times.at(last) - times.at(first));
  }

  Deployment cluster;
  std::optional<Client> client;
  const std::string folder = "s3://runs/" + UniqueName();

 private:
  std::deque<Site> sites_;
  std::size_t workers_ = 0;
};

class Sites : public ObjectStore {
 protected:
  void SetUp() override {
    if (!HasNetworkNamespaces() || !fs::exists("/dev/net/tun"))
      GTEST_SKIP() << "it needs network namespaces and TAP devices";
  }
};

std::set<std::string> ZonesIn(const Progress& run) {
  return run.stages | std::views::transform(&Progress::Stage::zone) | std::ranges::to<std::set>();
}

training::Config Endless() {
  return {.data = {.path = kText, .validation_fraction = 0},
          .checkpoint = {.every_steps = 0},
          .steps = 1'000'000};
}

TEST_F(Sites, TwoThatAcceptNoConnectionsTrainThroughAPartitionThatHeals) {
  SiteRun run("3");
  const LinkShape closed{.round_trip = 4ms, .accepts_connections = false};
  const Site& east = run.AddSite("east", 2, closed);
  const Site& west = run.AddSite("west", 2, closed);
  training::Config config = TinyConfig(run.cluster.Path(), 1'000'000);
  config.islands = {.count = 2, .sync_every = 8, .wire = training::OuterWire::kInt8};
  config.checkpoint.every_steps = 25;
  run.Start(config);
  const std::int64_t cut = run.Await([](const Progress& now) {
                                return now.checkpoint_step && now.step % 25 > 5 && now.step % 25 < 15 &&
                                       WorkersIn(now).size() == 4;
                              })
                               .step;

  west.host.Isolate();
  const Progress alone =
      run.Await([&](const Progress& now) { return ZonesIn(now).size() == 1 && now.step > cut + 20; });
  EXPECT_THAT(alone.last_recovery.value(), HasSubstr("island 1 went back"));
  west.host.Heal();
  run.Await([](const Progress& now) { return ZonesIn(now).size() == 2; });
  config.steps = run.PauseAfter(0) + 10;
  run.client->Call("run", training::kSet, {{"steps", std::to_string(config.steps)}});
  run.client->Send("run", training::kControl, training::Control::kResume);

  const Progress end = AwaitStatus(*run.client, "run", "completed");
  EXPECT_GT(end.steps_recomputed, 0);
  EXPECT_LE(end.steps_recomputed, 2 * config.checkpoint.every_steps);
  EXPECT_EQ(end.steps_recomputed, alone.steps_recomputed);
  EXPECT_EQ(east.host.RefusedConnections() + west.host.RefusedConnections(), 0);
  EXPECT_TRUE(ExportedBytes(run.folder) == UndisturbedWeights(config));
  EXPECT_THAT(training::StoreOf(run.folder).List(run.folder + "/outer"), ::testing::IsEmpty());
}

TEST_F(Sites, EachOfFourReplicasSendsAGradientAndAHalf) {
  SiteRun run;
  for (const char* name : {"a", "b", "c", "d"}) run.AddSite(name, 1);
  training::Config config = Endless();
  config.model = {.layers = 2, .width = 256, .context = 4};
  config.batch.microbatch_size = 1;
  config.placement = {.replicas = 4, .balance = training::Balance::kEven};
  run.Start(config);
  run.Await([](const Progress& now) { return WorkersIn(now).size() == 4; });
  const auto gradient =
      static_cast<double>(sizeof(float) * training::AskForManifest(config, TestedWorker()).ParameterCount());

  for (const double sent : run.BytesInStep(100)) {
    std::println("{:.3f} gradients in a step", sent / gradient);
    EXPECT_NEAR(sent / gradient, 1.5, 0.1);
  }
}

TEST_F(Sites, AWorkerThatJoinsOverASlowLinkIsLeftOut) {
  SiteRun run;
  run.AddSite("near", 1);
  run.Start(Endless());
  run.Await([](const Progress& now) { return now.step > 0; });

  run.AddSite("far", 1, LinkShape{.megabits_per_second = 20});

  const Progress later = run.Await([](const Progress& now) { return !now.excluded.empty(); });
  EXPECT_THAT(later.excluded.at(0).reason,
              ::testing::ContainsRegex("the link between far1 and near1 carries [0-9.]+ Mbit/s"));
  EXPECT_THAT(WorkersIn(run.Await([&](const Progress& now) { return now.step > later.step + 10; })),
              ElementsAre("near1"));
  EXPECT_EQ(std::ranges::count(EventTexts(*run.client, "run", "placement"), '\n'), 1);
}

// The rest measure, so ./dev drill runs them.
using SiteDrill = Sites;

void CompareLinks(std::int64_t context, const training::BatchConfig& batch) {
  const training::Config config{
      .data = {.path = kText, .validation_fraction = 0},
      .model = {.type = "gpt2", .layers = 6, .width = 384, .heads = 6, .context = context},
      .batch = batch,
      .steps = 200,
      .islands = {.count = 2}};
  std::vector<Progress> ends;
  for (const bool shaped : {false, true}) {
    SiteRun run;
    for (const char* name : {"east", "west"})
      run.AddSite(name, 1,
                  shaped ? std::optional(LinkShape{100, 80ms, /*accepts_connections=*/false}) : std::nullopt);
    run.Start(config);
    ends.push_back(run.Await(training::HasEnded, 1h));
    std::println("{}: {:.0f} tokens/s, or {:.0f} before the last step and its checkpoint",
                 shaped ? "100 Mbit/s and 80 ms" : "unshaped", ends.back().tokens_per_second.value(),
                 run.StepsPerSecond(2, config.steps - 1) * static_cast<double>(config.TokensPerStep()));
  }
  std::println("{} parameters; it keeps {:.1f}%",
               training::AskForManifest(config, TestedWorker()).ParameterCount(),
               100 * ends[1].tokens_per_second.value() / ends[0].tokens_per_second.value());
  EXPECT_EQ(ends[0].weights_sha256.value(), ends[1].weights_sha256);
}

// The model's shape and the step's 64 samples of 256 tokens are those of nanoGPT's train_shakespeare_char.py.
TEST_F(SiteDrill, DISABLED_sites) { CompareLinks(256, {.microbatches = 4, .microbatch_size = 8}); }

TEST_F(SiteDrill, DISABLED_short_steps) { CompareLinks(128, {.microbatches = 2, .microbatch_size = 8}); }

TEST_F(SiteDrill, DISABLED_joiner) {
  constexpr std::int64_t kSteps = 150;
  std::vector<double> kept;
  SiteRun run;
  run.AddSite("near", 1);
  run.Start(Endless());
  const auto speed_from = [&](std::int64_t first) {
    run.Await([&](const Progress& now) { return now.step > first + kSteps; }, 10min);
    return run.StepsPerSecond(first, first + kSteps);
  };
  // The machine's speed drifts, so each time with a joiner is set against the times without on both sides.
  for (double before = speed_from(5); kept.size() < 3;) {
    std::optional<Site> far(std::in_place, run.cluster, std::format("far{}-", kept.size()),
                            LinkShape{20, 20ms});
    far->AddWorker("workflows,stages");
    const double with = speed_from(run.Now().step);
    EXPECT_EQ(run.Now().excluded.size(), 1);
    far.reset();
    const double after = speed_from(run.Now().step);
    kept.push_back(2 * with / (std::exchange(before, after) + after));
    std::println("{:.2f} steps/s while it joins and stays, which is {:.1f}%", with, 100 * kept.back());
  }
}

TEST_F(SiteDrill, DISABLED_traffic) {
  training::Config config =
      training::LoadConfig({SourcePath("configs/nanogpt-shakespeare.json"), SourcePath("LICENSE")});
  config.checkpoint = {.every_steps = 0};
  std::vector<double> sent;
  for (const bool islands : {false, true}) {
    SiteRun run;
    for (const char* name : {"east", "west"}) run.AddSite(name, 1);
    config.placement = {.replicas = islands ? 1 : 2, .balance = training::Balance::kEven};
    config.islands.count = islands ? 2 : 1;
    run.Start(config);
    run.Await([](const Progress& now) { return WorkersIn(now).size() == 2; });
    sent.push_back(std::ranges::fold_left(run.BytesInStep(400), 0.0, std::plus()));
  }
  std::println("in a step, two replicas send {:.0f} bytes, and two islands {:.0f}, which is 1/{:.0f}",
               sent[0], sent[1], sent[0] / sent[1]);
}

}  // namespace

}  // namespace swarmflow::test
