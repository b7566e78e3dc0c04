// Exits with 0 if the compiler destroys each temporary of a co_await expression exactly once, and if values
// and exceptions cross between its code and the SDK's library.
#include <iostream>
#include <set>

#include "swarmflow/cleanup.h"
#include "swarmflow/semaphore.h"
#include "swarmflow/testing.h"

namespace {

using namespace std::chrono_literals;
using swarmflow::Task;
using swarmflow::WorkflowContext;

std::multiset<const void*> alive;
int strays = 0;

struct Tracked {
  Tracked() { alive.insert(this); }
  Tracked(const Tracked& /*other*/) : Tracked() {}
  Tracked& operator=(const Tracked&) = default;
  ~Tracked() { strays += alive.erase(this) == 1 ? 0 : 1; }
};

struct Aggregate {
  Tracked first{};
  std::vector<Tracked> rest{};
};

constexpr swarmflow::Activity<std::string(std::string)> kEcho{"Echo"};
constexpr swarmflow::Workflow<std::string(bool)> kAll{"All"};

Task<bool> Take(WorkflowContext& context, Aggregate /*value*/) {
  co_await context.Sleep(1s);
  co_return true;
}

Task<std::string> All(WorkflowContext& context, bool yes) {
  const Tracked named;
  co_await Take(context, {.first = named});
  co_await Take(context, {.first = Tracked(), .rest = {Tracked(), named}});
  const bool chosen = yes ? co_await Take(context, {named}) : co_await Take(context, {Tracked()});
  const bool both = chosen && co_await Take(context, {named}) && co_await Take(context, {});
  const auto refused = co_await swarmflow::Try(context.Execute(kEcho, "", {.start_to_close = 1s}));
  co_return co_await context.Execute(
      kEcho, both && !refused ? "sound" : "wrong",
      {.start_to_close = 1s, .retry = {.non_retryable_types = {"One", "Two"}}});
}

std::string Echo(swarmflow::ActivityContext& /*context*/, const std::string& text) {
  if (text.empty()) throw swarmflow::ApplicationError({.type = "Empty", .non_retryable = true});
  return text;
}

std::string Run() {
  swarmflow::TestEnvironment environment;
  environment.Register(kEcho, Echo);
  environment.Register(kAll, All);
  return environment.Execute(kAll, true);
}

}  // namespace

int main() try {
  const std::string result = Run();
  std::cout << result << ": " << alive.size() << " leaked, " << strays << " destroyed twice\n";
  return result == "sound" && alive.empty() && strays == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
