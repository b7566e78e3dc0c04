#include "bench/figures.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <fstream>

#include "common/log.h"
#include "common/process.h"

namespace swarmflow::bench {

Figures Medians(int runs, const std::function<Figures(int run)>& measure) {
  std::vector<Figures> all;
  for (int run = 0; run < runs; ++run) all.push_back(measure(run));
  Figures medians = all.front();
  for (const auto& [name, median] : medians.items()) {
    std::vector<Figures> values;
    for (const Figures& figures : all) {
      if (figures.contains(name)) values.push_back(figures[name]);
    }
    std::ranges::sort(values, std::less());
    median = values[values.size() / 2];
  }
  medians["runs"] = runs;
  return medians;
}

double RatioOf(const std::string& name, double ours, double theirs) {
  const bool more_is_better = name.ends_with("_per_s") || name.ends_with("_per_second");
  return more_is_better ? ours / theirs : theirs / ours;
}

void AddPeer(Figures& ours, const fs::path& script, const std::string& peer, const std::string& workload,
             const std::vector<std::string>& names) {
  if (script.empty()) return;
  const ProgramOutput result = RunProgram({script, peer, workload});
  if (result.status != 0) {
    Log().warn("the peer {} failed, and is left out: {}", peer, result.errors);
    return;
  }
  const Figures theirs =
      Figures::parse(std::vector<std::string>(absl::StrSplit(result.output, '\n', absl::SkipEmpty())).back());
  if (theirs.contains("other_cores_busy"))
    ours[peer + ".other_cores_busy"] = theirs["other_cores_busy"].get<double>();
  for (const std::string& name : names) {
    ours[peer + '.' + name] = theirs[name].get<double>();
    ours[peer + '.' + name + ".ratio"] = RatioOf(name, ours.at(name), theirs.at(name));
  }
}

void AddSlowDisk(Figures& ours, const std::string& name, const std::function<Figures()>& measure) {
  // The server's connections take it from there. PostgreSQL then sleeps before each flush of its log.
  setenv("PGOPTIONS", "-c commit_delay=2000 -c commit_siblings=0", 1);
  const double slow = measure().at(name).get<double>();
  unsetenv("PGOPTIONS");
  ours["slow-disk." + name] = slow;
  ours["slow-disk." + name + ".factor"] = slow / ours.at(name).get<double>();
}

double TreeCpuMs(pid_t pid) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) return 0;
  double total = (1e3 * static_cast<double>(used.tv_sec)) + (1e-6 * static_cast<double>(used.tv_nsec));
  for (const pid_t child : ChildrenOf(pid)) total += TreeCpuMs(child);
  return total;
}

double TreePssMib(pid_t pid) {
  std::ifstream maps(std::format("/proc/{}/smaps_rollup", pid));
  double kibibytes = 0;
  for (std::string word; maps >> word && word != "Pss:";) {
  }
  maps >> kibibytes;
  double total = kibibytes / 1024;
  for (const pid_t child : ChildrenOf(pid)) total += TreePssMib(child);
  return total;
}

}  // namespace swarmflow::bench
