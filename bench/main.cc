// Measures the engine. The server, its PostgreSQL, the workflow worker, the activity worker and this
// client are separate processes, and every commit is synced.

#include <unistd.h>

#include <atomic>
#include <cmath>
#include <fstream>
#include <future>
#include <iostream>

#include "bench/swarm.h"
#include "bench/workloads.h"
#include "cli/local_cluster.h"
#include "common/command_line.h"
#include "common/random.h"
#include "common/text.h"

namespace swarmflow::bench {
namespace {

using Figures = nlohmann::ordered_json;

// The CPU time of a process and of all that descend from it.
double TreeCpuMs(pid_t pid) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) return 0;
  double total = (1e3 * static_cast<double>(used.tv_sec)) + (1e-6 * static_cast<double>(used.tv_nsec));
  for (const pid_t child : ChildrenOf(pid)) total += TreeCpuMs(child);
  return total;
}

class Bench {
 public:
  explicit Bench(const fs::path& folder) : cluster_({.folder = folder}), client_(cluster_.MakeClient()) {
    for (const char* role : {"workflows", "activities"}) {
      workers_.push_back(
          std::make_unique<Process>(ProcessOptions{.command = {SiblingProgram("swarmflow-bench"), "--serve",
                                                               role, "--address", cluster_.ServerAddress()},
                                                   .errors = cluster_.LogOf(role),
                                                   .death_signal = SIGTERM}));
    }
    RunOne(kChain, 30);
    RunOne(kFanOut, 100);
    RunMany(64);
    TakeCalls();
  }

  Figures Measure(const std::string& name) {
    const int size =
        std::map<std::string, int>{{"chain", 200}, {"fanout", 1000}, {"many", 500}, {"pipeline", 3}}.at(name);
    const double cpu_before = TreeCpuMs(cluster_.Server().Id());
    const auto start = std::chrono::steady_clock::now();
    if (name == "many") {
      RunMany(size);
    } else {
      RunOne(
          std::map<std::string, Workflow<void(int)>>{
              {"chain", kChain}, {"fanout", kFanOut}, {"pipeline", kPipeline}}
              .at(name),
          size);
    }
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    const double cpu_ms = TreeCpuMs(cluster_.Server().Id()) - cpu_before;
    const std::vector<double> calls = TakeCalls();

    Figures figures{{"peer", "swarmflow"}, {"workload", name}, {"n", size}, {"seconds", seconds}};
    int activities = size;
    if (name == "chain") {
      figures.update({{"mean_ms", 1000 * seconds / size},
                      {"p50_ms", GapQuantile(calls, 0.5)},
                      {"p99_ms", GapQuantile(calls, 0.99)}});
    } else if (name == "fanout") {
      figures["activities_per_s"] = size / seconds;
    } else if (name == "many") {
      activities *= 3;
      figures["workflows_per_s"] = size / seconds;
    } else {
      activities *= kActivitiesInStep;
      figures["s_per_step"] = seconds / size;
    }
    figures.update({{"activities", activities},
                    {"executions", calls.size()},
                    {"server_cpu_ms_per_activity", cpu_ms / activities}});
    return figures;
  }

 private:
  void RunOne(Workflow<void(int)> workflow, int size) const {
    client_.Await(client_.Start(workflow, size, {.id = MakeUuid(), .task_queue = kQueue}));
  }

  // Workflows of 3 activities, 64 at a time.
  void RunMany(int count) const {
    std::atomic<int> left = count;
    std::vector<std::future<void>> callers(64);
    for (std::future<void>& caller : callers) {
      caller = std::async(std::launch::async, [&] {
        while (left-- > 0) RunOne(kChain, 3);
      });
    }
    for (std::future<void>& caller : callers) caller.get();
  }

  std::vector<double> TakeCalls() const {
    return client_.Await(client_.Start(kTakeCallTimes, {.id = MakeUuid(), .task_queue = kQueue}));
  }

  static double GapQuantile(const std::vector<double>& times, double quantile) {
    std::vector<double> gaps;
    for (std::size_t i = 1; i < times.size(); ++i) gaps.push_back(times[i] - times[i - 1]);
    std::ranges::sort(gaps);
    return gaps.at(static_cast<std::size_t>(std::ceil(quantile * static_cast<double>(gaps.size()))) - 1);
  }

  cli::LocalCluster cluster_;
  Client client_;
  std::vector<std::unique_ptr<Process>> workers_;
};

void PrintFigures(Figures figures, bool as_json) {
  for (Figures& value : figures) {
    if (value.is_number_float()) value = std::stod(std::format("{:.4g}", value.get<double>()));
  }
  std::string text = std::format("{:<9}", figures["workload"].get<std::string>());
  for (const auto& [key, value] : figures.items()) {
    if (value.is_number_float() && key != "seconds") text += std::format("  {} {}", key, value.dump());
  }
  std::cout << (as_json ? figures.dump() : text) << '\n' << std::flush;
}

int BenchMain(int argc, char** argv) {
  const std::vector<std::string> all = {"chain", "fanout", "many", "pipeline", "faults", "straggler"};
  std::vector<std::string> names(all.begin(), all.begin() + 4);
  fs::path plot;
  fs::path parent = ".";
  std::string output = "text";
  std::string role;
  std::string address;
  CLI::App app("Measures the engine, on a server of its own.", "swarmflow-bench");
  app.add_option("NAME", names, "The workloads (default: the engine's four)")
      ->delimiter(',')
      ->check(CLI::IsMember(all));
  app.add_option("--output", output, "How to print the figures")->check(CLI::IsMember({"text", "json"}));
  app.add_option("--dir", parent, "Where to put the database for the time; use a real disk");
  app.add_option("--plot", plot, "Where `faults` writes an SVG of its runs");
  app.add_option("--serve", role)->group("");
  app.add_option("--address", address)->group("");
  app.callback([&] {
    if (!role.empty()) {
      Worker worker(Client({.address = address}), {.task_queue = kQueue});
      (role == "workflows" ? RegisterWorkflows : RegisterActivities)(worker);
      worker.Run();
      return;
    }
    const ScratchFolder folder(parent);
    std::optional<Bench> engine;
    const auto measure = [&](const std::string& name) {
      if (name == "faults") return MeasureFaults(folder.Path(), plot);
      if (name == "straggler") return MeasureStraggler(folder.Path());
      return (engine ? *engine : engine.emplace(folder.Path())).Measure(name);
    };
    for (const std::string& name : names) PrintFigures(measure(name), output == "json");
  });
  return RunCommandLine(app, argc, argv);
}

}  // namespace
}  // namespace swarmflow::bench

int main(int argc, char** argv) { return swarmflow::bench::BenchMain(argc, argv); }
