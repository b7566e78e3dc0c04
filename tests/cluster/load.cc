#include "tests/cluster/load.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "swarmflow/training/workflow.h"
#include "tests/cluster/ledger.h"

namespace swarmflow::test {
namespace {

std::string AccountId(int number) { return std::format("account-{}", number); }

void CheckHistory(const std::vector<HistoryEvent>& history) {
  const auto count = [&](std::string_view type) {
    return std::ranges::count(history, type, &HistoryEvent::type);
  };
  EXPECT_EQ(count("WorkflowSignaled"), kEntriesInAccount + 1);
  EXPECT_EQ(count("TimerFired"), kEntriesInAccount);
  EXPECT_EQ(count("ActivityCompleted") + count("ActivityFailed"), kEntriesInAccount + 1);
  EXPECT_EQ(count("ChildStarted"), 1);
  EXPECT_EQ(count("ChildClosed"), 1);
}

}  // namespace

AccountLoad::AccountLoad(const Deployment& cluster) : cluster_(cluster) {
  for (std::size_t thread = 0; thread < 8; ++thread) {
    // Each begins at another server.
    ClientOptions options = cluster.OptionsFor("writer");
    std::vector<std::string> addresses = absl::StrSplit(options.address, ',');
    std::ranges::rotate(addresses,
                        addresses.begin() + static_cast<std::ptrdiff_t>(thread % addresses.size()));
    options.address = absl::StrJoin(addresses, ",");
    threads_.emplace_back([this, client = Client(options)](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::max(pause_.load(), 1ms))) {
        std::unique_lock lock(mutex_);
        if (taken_ >= allowed_) continue;
        const int number = ++taken_;
        lock.unlock();
        EXPECT_NO_THROW(Open(client, number));
        ++opened_;
      }
    });
  }
}

void AccountLoad::Open(const Client& client, int number) {
  EXPECT_TRUE(
      client.Start(kAccount, number, {.id = AccountId(number), .task_queue = LedgerQueue(number)}).started);
  ++calls_;
  for (int i = 0; i < kEntriesInAccount; ++i, ++calls_) {
    client.Send(AccountId(number), kEntry, number * 10 + i);
    const std::scoped_lock lock(mutex_);
    ledger_[number].push_back(number * 10 + i);
  }
}

void AccountLoad::Allow(int accounts, Duration pause) {
  allowed_ = accounts;
  pause_ = pause;
}

void AccountLoad::AwaitOpened() const {
  WaitUntil([&] { return opened_ >= allowed_; });
}

void AccountLoad::Check() {
  threads_.clear();
  const Client client = cluster_.MakeClient();
  WaitUntil(
      [&] { return client.Count({.statuses = {RunStatus::kRunning}, .workflow_type = "Account"}) == 0; });
  ASSERT_GT(opened_, 0);
  EXPECT_EQ(client.Count({.workflow_type = "Account"}), opened_);
  EXPECT_EQ(client.Count({.workflow_type = "Auditor"}), opened_);
  const std::vector<std::string> lines =
      absl::StrSplit(ReadFile(cluster_ / "executions"), '\n', absl::SkipEmpty());
  const std::multiset<std::string> payments(lines.begin(), lines.end());
  for (auto [number, entries] : ledger_) {
    SCOPED_TRACE(AccountId(number));
    entries.push_back(-number);
    EXPECT_EQ(client.Await(WorkflowHandle<std::vector<int>>{AccountId(number)}), entries);
    const std::vector<HistoryEvent> history = client.History(AccountId(number));
    CheckHistory(history);
    EXPECT_LE(payments.count(AccountId(number)), 1);
    EXPECT_TRUE(payments.contains(AccountId(number)) ||
                std::ranges::contains(history, "ActivityFailed", &HistoryEvent::type));
  }
}

TrainingLoad::TrainingLoad(const Deployment& cluster, std::int64_t steps)
    : cluster_(cluster),
      config_(TinyConfig(cluster.Path(), steps)),
      thread_([this](const std::stop_token& stop) { EXPECT_NO_THROW(Train(stop)); }) {}

void TrainingLoad::Train(const std::stop_token& stop) {
  const Client client = cluster_.MakeClient();
  for (std::size_t number = 0; !stop.stop_requested(); ++number) {
    const std::string id = std::format("run-{}", number);
    training::Config config = config_;
    config.checkpoint.dir = cluster_ / id;
    training::StartOrAttach(client, id, {}, {config},
                            /*check_files=*/false);
    for (training::Progress now; now.status == "running" && !stop.stop_requested();
         std::this_thread::sleep_for(100ms)) {
      now = training::DescribeTraining(client, id).progress;
      const std::scoped_lock lock(mutex_);
      runs_.resize(number + 1);
      runs_[number] = now;
    }
  }
}

training::Progress TrainingLoad::Current() const {
  const std::scoped_lock lock(mutex_);
  return runs_.empty() ? training::Progress() : runs_.back();
}

std::vector<training::Progress> TrainingLoad::Check(bool same_bits) {
  thread_ = {};
  const Client client = cluster_.MakeClient();
  const std::string expected = UndisturbedWeights(config_);
  EXPECT_FALSE(runs_.empty());
  for (training::Progress& run : runs_) {
    run = AwaitStatus(client, run.id, "completed");
    EXPECT_EQ(ExportedBytes(cluster_ / run.id) == expected, same_bits) << run.id;
    EXPECT_EQ(run.reproducible, same_bits) << run.id;
  }
  return runs_;
}

}  // namespace swarmflow::test
