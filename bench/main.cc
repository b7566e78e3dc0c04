// Measures the engine and training, each on a server of its own. docs/benchmarks.md has the method.

#include <cmath>
#include <iostream>

#include "bench/engine.h"
#include "bench/plot.h"
#include "bench/swarm.h"
#include "bench/training.h"
#include "common/program/command_line.h"

namespace swarmflow::bench {
namespace {

struct BenchFlags {
  std::vector<std::string> names;
  int runs = 5;
  fs::path peers;
  double database_delay_ms = 0;
  fs::path plot;
  fs::path parent = ".";
  std::string output = "text";
};

std::vector<std::string> DefaultNames() {
  return {"chain",          "fanout",           "many",
          "pipeline",       "growth-fanout",    "growth-replay",
          "growth-workers", "growth-list",      "small-invert",
          "small-stored",   "swarm-jax-invert", "swarm-jax-stored",
          "gpt2-small",     "gpt2-124m",        "gpt2-pipeline",
          "smollm2-full"};
}

Figures MeasureEngine(const fs::path& folder, const std::string& name, const BenchFlags& flags) {
  const std::map<std::string, std::vector<std::string>> compared = {
      {"chain", {"p50_ms"}},
      {"fanout", {"activities_per_s"}},
      {"many", {"workflows_per_s"}},
      {"pipeline", {"s_per_step", "server_cpu_ms_per_activity"}}};
  const auto round_trip = std::chrono::microseconds(std::llround(1000 * flags.database_delay_ms));
  const auto measure = [&](bool local = false) {
    return EngineBench(folder, {local, round_trip}).Measure(name);
  };
  const std::string& figure = compared.at(name).front();
  Figures figures = measure();
  const Figures local = measure(/*local=*/true);
  for (const std::string& each : {figure, std::string("commits_per_activity")})
    figures["local." + each] = local.at(each);
  for (const char* peer : {"restate-run", "restate-call", "temporal-eager"})
    AddPeer(figures, flags.peers, peer, name, compared.at(name));
  if (const std::string theirs = "restate-run." + figure; figures.contains(theirs))
    figures["local." + theirs + ".ratio"] = RatioOf(figure, local.at(figure), figures[theirs]);
  if (name == "chain") AddSlowDisk(figures, "p50_ms", measure);
  return figures;
}

Figures MeasureNamed(const BenchFlags& flags, const std::string& name) {
  const ScratchFolder scratch(flags.parent);
  const fs::path& folder = scratch.Path();
  if (name == "faults") return MeasureFaults(folder, flags.plot);
  if (name == "straggler") return MeasureStraggler(folder);
  if (name.starts_with("growth")) return MeasureGrowth(folder, name, flags.runs);
  return Medians(flags.runs, [&](int run) {
    if (!name.contains('-')) return MeasureEngine(folder, name, flags);
    if (name.starts_with("gpt2") || name.starts_with("smollm2"))
      return MeasureTransformer(folder, name, flags.peers);
    // A step of swarm-jax takes seconds, so one run shows what a few milliseconds do to it.
    return MeasureReversible(folder, name, flags.peers,
                             /*slow_disk_too=*/run == 0 || name.starts_with("small"));
  });
}

void PrintFigures(const std::string& name, const Figures& measured, bool as_json) {
  Figures figures{{"peer", "swarmflow"}, {"workload", name}};
  figures.update(measured);
  std::string text = name;
  for (const auto& [key, value] : figures.items()) {
    if (value.is_number_float()) value = std::stod(std::format("{:.4g}", value.get<double>()));
    if (value.is_number() && key != "seconds") text += std::format("\n  {:<48}{}", key, value.get<double>());
  }
  std::cout << (as_json ? figures.dump() : text) << '\n' << std::flush;
}

void MeasureAll(const BenchFlags& flags) {
  std::vector<std::pair<std::string, double>> ratios;
  for (const std::string& name : flags.names) {
    const Figures figures = MeasureNamed(flags, name);
    PrintFigures(name, figures, flags.output == "json");
    for (const auto& [key, value] : figures.items()) {
      if (!key.ends_with(".ratio")) continue;
      const bool of_cpu = key.contains("cpu");
      ratios.emplace_back(std::format("{}{} against {}", name, of_cpu ? ", server CPU," : "",
                                      key.substr(0, key.rfind('.', key.rfind('.') - 1))),
                          value.get<double>());
    }
  }
  if (!flags.plot.empty() && !ratios.empty())
    WriteFile(flags.plot, RatioPlot("times as good as the peer", ratios));
}

int BenchMain(int argc, char** argv) {
  BenchFlags flags{.names = DefaultNames()};
  std::vector<std::string> all = DefaultNames();
  all.insert(all.end(), {"smollm2-lora", "faults", "straggler"});
  std::string role;
  int count = 1;
  std::string address;
  CLI::App app("Measures the engine and training, on servers of its own.", "swarmflow-bench");
  app.add_option("NAME", flags.names,
                 "The workloads (default: all but smollm2-lora, which uses the hub, faults and straggler)")
      ->delimiter(',')
      ->check(CLI::IsMember(all));
  app.add_option("--output", flags.output, "How to print the figures")
      ->check(CLI::IsMember({"text", "json"}));
  app.add_option("--runs", flags.runs, "How many runs each median is of")
      ->check(CLI::Range(1, 99))
      ->capture_default_str();
  app.add_option("--peers", flags.peers,
                 "The script that runs the peers; ./dev gives it once they are installed");
  app.add_option("--database-delay", flags.database_delay_ms,
                 "Milliseconds to add to each round trip between the engine's server and PostgreSQL")
      ->check(CLI::Range(0.0, 1000.0));
  app.add_option("--dir", flags.parent, "Where to put the database for the time; use a real disk");
  app.add_option("--plot", flags.plot,
                 "Where to write an SVG of the ratios to the peers, or else of the runs of `faults`");
  app.add_option("--serve", role)->group("");
  app.add_option("--count", count)->group("");
  app.add_option("--address", address)->group("");
  app.callback([&] {
    if (!role.empty()) {
      ServeAs(role, count, address);
      return;
    }
    MeasureAll(flags);
  });
  return RunCommandLine(app, argc, argv);
}

}  // namespace
}  // namespace swarmflow::bench

int main(int argc, char** argv) { return swarmflow::bench::BenchMain(argc, argv); }
