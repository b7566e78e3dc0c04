// A saga: a trip is booked step by step, and if any step fails, those before it are undone.
#include <print>

#include "swarmflow/cleanup.h"
#include "worker_sdk/examples/examples.h"

namespace swarmflow::examples {
namespace {

using namespace std::chrono_literals;

constexpr Activity<void(std::string)> kBook{"Book"};
constexpr Activity<void(std::string)> kUnbook{"Unbook"};
constexpr Workflow<void(std::vector<std::string>)> kTrip{"Trip"};

void Book(ActivityContext& /*context*/, const std::string& item) {
  if (item == "car")
    throw ApplicationError({.type = "SoldOut", .message = "there is no car left", .non_retryable = true});
  std::println("booked the {}", item);
}

// A compensation must be harmless for an item that was never booked.
void Unbook(ActivityContext& /*context*/, const std::string& item) { std::println("gave up the {}", item); }

Task<> BookAll(WorkflowContext& context, Saga& saga, std::vector<std::string> items) {
  for (const std::string& item : items) {
    saga.Compensate(kUnbook, item, {.start_to_close = 30s});
    co_await context.Execute(kBook, item, {.start_to_close = 30s});
  }
}

Task<> Trip(WorkflowContext& context, std::vector<std::string> items) {
  Saga saga(context);
  co_await saga.Run(BookAll(context, saga, std::move(items)));
}

}  // namespace

void RegisterSaga(Registry& registry) {
  registry.Register(kBook, Book);
  registry.Register(kUnbook, Unbook);
  registry.Register(kTrip, Trip);
}

void PlaySaga(const Client& client, const Arguments& /*arguments*/) {
  try {
    client.Await(client.Start(kTrip, {"flight", "hotel", "car"}, {.id = "trip", .task_queue = kQueue}));
  } catch (const WorkflowError& error) {
    std::println("the trip is off: {}", error.what());
  }
}

}  // namespace swarmflow::examples
