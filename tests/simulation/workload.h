#pragma once

// The workflows that run under the faults. Their activities are in worker_node.cc.

#include <array>

#include "swarmflow/registry.h"

namespace swarmflow::simulation {

inline constexpr std::array<const char*, 2> kQueues = {"red", "blue"};
// The second build's jobs begin with an activity that only it has, and no patch.
inline constexpr std::array<const char*, 2> kBuilds = {"v1", "v2"};
inline constexpr std::array<const char*, 2> kLedgerIds = {"ledger-0", "ledger-1"};

// A ledger lists the entries that it is sent, and continues as new after every few. Its result is the list.
using Entries = std::vector<std::string>;
inline constexpr Workflow<Entries(Entries)> kLedger{"Ledger"};
inline constexpr Signal<std::string> kAdd{"add"};
// Gives the entry's position.
inline constexpr Update<std::size_t(std::string)> kAppend{"append"};
inline constexpr Query<Entries()> kEntries{"entries"};
// Closes the ledger.
inline constexpr std::string_view kLastEntry = "last";
// kAppend rejects it.
inline constexpr std::string_view kBadEntry = "bad";

// A job takes steps that it chooses at random. Its result is how many outcomes of activities its last run
// saw.
struct JobPlan {
  int steps = 0;
  int generations = 0;  // Of children and further runs that may follow.
  // Of tasks. Where it is long, a task that the engine loses is missed, and not merely timed out.
  std::int64_t timeout_ms = 0;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(JobPlan, steps, generations, timeout_ms)
};
inline constexpr Workflow<int(JobPlan)> kJob{"Job"};

struct Chore {
  int failures = 0;  // Of its first attempts.
  int ticks = 0;     // How long it takes.
  bool heartbeats = false;
  bool local = false;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Chore, failures, ticks, heartbeats, local)
};
// Gives the number of the attempt that completed it.
inline constexpr Activity<std::uint32_t(Chore)> kChore{"Chore"};

inline constexpr Activity<std::uint32_t(Chore)> kNewChore{"NewChore"};

// Starts a job as its child, and gives that job's result. It is reset while the child is pending.
inline constexpr Workflow<int(JobPlan)> kParent{"Parent"};
inline constexpr const char* kAdoptedId = "adopted";
// Gives the time that its schedule fired for.
inline constexpr Workflow<std::int64_t()> kTick{"Tick"};
// The first crashes the worker that runs its code, and the second the worker that runs its activity.
inline constexpr Workflow<void()> kPoison{"Poison"};
inline constexpr std::array<const char*, 2> kPoisonIds = {"poison-workflow", "poison-activity"};

// Without a build id, nothing is pinned.
void RegisterWorkflows(Registry& registry, const std::string& build_id);

}  // namespace swarmflow::simulation
