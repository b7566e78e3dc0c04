// Runs an example against the server at $SWARMFLOW_ADDRESS, or the default address.
#include <iostream>
#include <map>
#include <thread>

#include "swarmflow/worker.h"
#include "workflows/examples/examples.h"

int main(int argc, char** argv) try {
  namespace examples = swarmflow::examples;
  const std::map<std::string, void (*)(const swarmflow::Client&, const examples::Arguments&)> scenes = {
      {"saga", examples::PlaySaga},
      {"approval", examples::PlayApproval},
      {"actor", examples::PlayActor},
      {"encryption", examples::PlayEncryption},
      {"sweep", examples::PlaySweep}};
  const std::string name = argc > 1 ? argv[1] : "";
  if (name != "serve" && !scenes.contains(name)) {
    std::cerr << "Usage: swarmflow-example saga | approval | actor | encryption | sweep CONFIG\n"
                 "       swarmflow-example serve    only runs their workflows, on task queue 'examples'\n";
    return 2;
  }

  const swarmflow::Client client;
  client.CheckHealth();
  swarmflow::Worker worker(client, {.task_queue = examples::kQueue});
  examples::RegisterAll(worker);
  if (name == "serve") {
    worker.Run();
  } else {
    const std::jthread serving([&](const std::stop_token& stop) { worker.Run(stop); });
    scenes.at(name)(client, {argv + 2, argv + argc});
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
