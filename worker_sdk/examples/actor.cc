// A virtual actor, as in Orleans: an account is addressed by its id, activated by its first call and
// evicted when it is idle. Each call takes effect once. While it is active its state is in its history,
// and between activations in a store of your own, which here is a folder.
#include <filesystem>
#include <fstream>
#include <print>

#include "worker_sdk/examples/examples.h"

namespace swarmflow::examples {
namespace {

using namespace std::chrono_literals;

constexpr Duration kIdleTime = 500ms;  // Minutes would suit a real actor.

constexpr Activity<int()> kLoadBalance{"LoadBalance"};
constexpr Activity<void(int)> kSaveBalance{"SaveBalance"};
constexpr Update<int(int)> kDeposit{"deposit"};
constexpr Workflow<void()> kAccount{"Account"};

struct AccountState {
  std::optional<int> balance;  // Empty until it is loaded.
  int calls = 0;
};

void ValidateDeposit(const AccountState& /*state*/, int amount) {
  if (amount <= 0 || amount > 10'000) throw std::invalid_argument("a deposit is from 1 to 10,000");
}

Task<int> Deposit(WorkflowContext& context, std::shared_ptr<AccountState> state, int amount) {
  co_await context.Until([&] { return state->balance.has_value(); });
  ++state->calls;
  co_return * state->balance += amount;
}

Task<> Account(WorkflowContext& context) {
  const auto state = std::make_shared<AccountState>();
  context.OnUpdate(kDeposit, state, Deposit, ValidateDeposit);
  state->balance = co_await context.Execute(kLoadBalance, {.start_to_close = 30s});
  co_await context.HandlersFinished();

  // The workflow ends only with nothing unsaved. A call that comes too late starts the next activation.
  for (int saved = 0; saved != state->calls;) {
    const auto busy = [&, seen = state->calls] { return state->calls != seen; };
    if (!context.ShouldContinueAsNew() && co_await context.Until(busy, kIdleTime)) continue;
    saved = state->calls;
    co_await context.Execute(kSaveBalance, *state->balance, {.start_to_close = 30s});
  }
}

std::filesystem::path FileOf(const ActivityContext& context) {
  std::string name;  // An id is not safe as a file's name.
  for (const unsigned char byte : context.Info().workflow_id) name += std::format("{:02x}", byte);
  return std::filesystem::path("accounts") / name;
}

int LoadBalance(ActivityContext& context) {
  return std::filesystem::exists(FileOf(context))
             ? nlohmann::json::parse(std::ifstream(FileOf(context))).get<int>()
             : 0;
}

// A real store would also sync, and refuse the write of an attempt that was given up for lost.
void SaveBalance(ActivityContext& context, int balance) {
  const std::filesystem::path file = FileOf(context);
  std::filesystem::create_directories(file.parent_path());
  if (!(std::ofstream(file.string() + ".new") << balance << std::flush))
    throw std::runtime_error("cannot write " + file.string());
  std::filesystem::rename(file.string() + ".new", file);
}

}  // namespace

void RegisterActor(Registry& registry) {
  registry.Register(kLoadBalance, LoadBalance);
  registry.Register(kSaveBalance, SaveBalance);
  registry.Register(kAccount, Account);
}

void PlayActor(const Client& client, const Arguments& /*arguments*/) {
  const StartSpec account(kAccount, {.id = "account-7", .task_queue = kQueue});
  const auto deposit = [&](int amount, const std::string& payment) {
    std::println("{}: the balance is {}", payment,
                 client.CallWithStart(account, kDeposit, amount, {.id = payment}));
  };
  deposit(50, "payment-1");
  deposit(20, "payment-2");
  client.Await(WorkflowHandle<void>{account.options.id});
  std::println("the account was idle, and has been evicted");
  deposit(20, "payment-2");  // A repeat, which gets the first answer.
  deposit(5, "payment-3");
  client.Await(WorkflowHandle<void>{account.options.id});
}

}  // namespace swarmflow::examples
