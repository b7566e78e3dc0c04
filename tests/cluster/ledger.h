// The workload of the cluster's tests, as its worker and its clients share it.
#pragma once

#include <string>
#include <vector>

#include "swarmflow/definitions.h"

namespace swarmflow::test {

inline constexpr int kLedgerQueues = 3;
inline std::string LedgerQueue(int number) { return "ledger-" + std::to_string(number % kLedgerQueues); }

inline constexpr int kEntriesInAccount = 3;
// For each entry: a timer and an activity. Then a child, which signals it back, and an activity that has one
// attempt. Returns the entries as its activities gave them back, and last the child's.
inline constexpr Workflow<std::vector<int>(int)> kAccount{"Account"};
inline constexpr Signal<int> kEntry{"entry"};

// Sleeps for that many milliseconds.
inline constexpr Workflow<void(std::int64_t)> kSleeper{"Sleeper"};
// Waits for an activity on the queue that it names.
inline constexpr Workflow<void(std::string)> kCustomer{"Customer"};

// Crashes its worker if the input says where: "workflow" or "activity". Its one activity takes 200 ms.
inline constexpr Workflow<void(std::string)> kRisky{"Risky"};

}  // namespace swarmflow::test
