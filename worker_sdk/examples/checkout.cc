// A worker and its client in one program. Start `swarmflow-server dev --data-dir DIR` first.

#include <iostream>
#include <thread>

#include "swarmflow/worker.h"

namespace {

using namespace std::chrono_literals;
using swarmflow::Task;

struct Order {
  std::string item;
  int cents = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Order, item, cents)

constexpr swarmflow::Activity<std::string(Order)> kCharge{"Charge"};
constexpr swarmflow::Workflow<std::string(Order)> kCheckout{"Checkout"};

std::string Charge(swarmflow::ActivityContext& /*context*/, const Order& order) {
  return "charged " + std::to_string(order.cents) + " cents for " + order.item;
}

Task<std::string> Checkout(swarmflow::WorkflowContext& context, Order order) {
  const std::string receipt = co_await context.Execute(kCharge, order, {.start_to_close = 30s});
  co_await context.Sleep(100ms);
  co_return receipt;
}

}  // namespace

int main() try {
  const swarmflow::Client client;
  client.CheckHealth();

  swarmflow::Worker worker(client, {.task_queue = "shop"});
  worker.Register(kCharge, Charge);
  worker.Register(kCheckout, Checkout);
  const std::jthread serving([&](const std::stop_token& stop) { worker.Run(stop); });

  const auto handle = client.Start(kCheckout, {"tea", 450}, {.id = "order-1", .task_queue = "shop"});
  std::cout << client.Await(handle) << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
