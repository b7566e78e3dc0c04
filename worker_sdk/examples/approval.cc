// A human approval: an expense waits for a decision, with a reminder each day, for up to a week.
//
//   swarmctl workflow signal expense --name decision --input '{"approved": true, "by": "a manager"}'
#include <print>

#include "worker_sdk/examples/examples.h"

namespace swarmflow::examples {
namespace {

using namespace std::chrono_literals;

struct Decision {
  bool approved = false;
  std::string by;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Decision, approved, by)

constexpr Activity<void(std::string)> kNotify{"Notify"};
constexpr Signal<Decision> kDecision{"decision"};
constexpr Workflow<std::string(int)> kExpense{"Expense"};

Task<std::string> Expense(WorkflowContext& context, int euros) {
  context.SetAttribute("stage", "waiting");  // For `swarmctl workflow list --attribute stage=waiting`.
  std::optional<Decision> decision;
  for (int day = 1; day <= 7 && !decision; ++day) {
    co_await context.Execute(kNotify, std::format("day {}: please decide on {} euros", day, euros),
                             {.start_to_close = 30s});
    decision = co_await context.Receive(kDecision, 24h);
  }
  context.SetAttribute("stage", "decided");
  if (!decision) co_return "expired";
  co_return std::format("{} by {}", decision->approved ? "approved" : "refused", decision->by);
}

}  // namespace

void RegisterApproval(Registry& registry) {
  registry.Register(kNotify,
                    [](ActivityContext& /*context*/, const std::string& text) { std::println("{}", text); });
  registry.Register(kExpense, Expense);
}

void PlayApproval(const Client& client, const Arguments& /*arguments*/) {
  const auto expense = client.Start(kExpense, 120, {.id = "expense", .task_queue = kQueue});
  client.Send(expense.id, kDecision, {.approved = true, .by = "a manager"});
  std::println("{}", client.Await(expense));
}

}  // namespace swarmflow::examples
