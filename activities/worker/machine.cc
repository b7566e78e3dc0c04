#include "activities/worker/machine.h"

#include <absl/strings/str_split.h>

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "common/files.h"

namespace swarmflow::training {
namespace {

// The folders of this process's group and of those above it, in version 2 and in version 1's `controller`.
std::vector<fs::path> ControlGroups(const fs::path& root, const std::string& controller) {
  const fs::path mounts = root / "sys/fs/cgroup";
  std::vector<fs::path> groups = {mounts, mounts / controller};
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(std::getline(std::getline(memberships, number, ':'), controllers, ':'), path);) {
    if (!controllers.empty() &&
        !std::ranges::contains(std::vector<std::string>(absl::StrSplit(controllers, ',')), controller))
      continue;
    fs::path group = controllers.empty() ? mounts : mounts / controller;
    for (const fs::path& name : fs::path(path).relative_path()) groups.push_back(group /= name);
  }
  return groups;
}

}  // namespace

int UsableCores(const fs::path& root) {
  cpu_set_t allowed;
  std::int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  for (const fs::path& group : ControlGroups(root, "cpu")) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    const bool read = std::ifstream(group / "cpu.max") >> quota >> period ||
                      (std::ifstream(group / "cpu.cfs_quota_us") >> quota &&
                       std::ifstream(group / "cpu.cfs_period_us") >> period);
    if (read && quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return std::max(static_cast<int>(cores), 1);
}

std::uint64_t UsableMemory(const fs::path& root) {
  auto bytes = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : ControlGroups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      if (std::uint64_t limit = 0; std::ifstream(group / file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace swarmflow::training
