#include <iostream>
#include <thread>

#include "swarmflow/worker.h"

using namespace std::chrono_literals;

constexpr swarmflow::Activity<std::string(std::string)> kCompose{"Compose"};
constexpr swarmflow::Workflow<std::string(std::string)> kGreet{"Greet"};

std::string Compose(swarmflow::ActivityContext& /*context*/, const std::string& name) {
  return "Hello, " + name + "!";
}

swarmflow::Task<std::string> Greet(swarmflow::WorkflowContext& context, std::string name) {
  co_await context.Sleep(100ms);
  co_return co_await context.Execute(kCompose, name, {.start_to_close = 10s});
}

int main() try {
  const swarmflow::Client client;
  client.CheckHealth();

  swarmflow::Worker worker(client, {.task_queue = "hello"});
  worker.Register(kCompose, Compose);
  worker.Register(kGreet, Greet);
  const std::jthread serving([&](const std::stop_token& stop) { worker.Run(stop); });

  const auto handle = client.Start(kGreet, "world", {.id = "hello-1", .task_queue = "hello"});
  std::cout << client.Await(handle) << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
