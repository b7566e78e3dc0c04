#pragma once

// The engine's bounds. docs/engine.md says what happens at each.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <format>
#include <string>
#include <string_view>

namespace swarmflow {

inline constexpr std::size_t kMiB = std::size_t{1} << 20;

// One input, result, signal, failure or set of heartbeat details, and a run's memo as a whole.
inline constexpr std::size_t kMaxPayloadBytes = 2 * kMiB;
// The commands and answers of one workflow task.
inline constexpr std::size_t kMaxTaskResultBytes = 32 * kMiB;
// Stream messages and history pages stop growing here, so each exceeds it by one item at most.
inline constexpr std::size_t kBatchBytes = 4 * kMiB;
inline constexpr std::size_t kMaxMessageBytes = 64 * kMiB;

// A namespace, workflow id and request id must fit one PostgreSQL index entry together.
inline constexpr std::size_t kMaxWorkflowIdBytes = 1000;
inline constexpr std::size_t kMaxNameBytes = 255;
inline constexpr std::size_t kMaxReasonBytes = 4096;
// The headers of one call, and the metadata of one payload.
inline constexpr std::size_t kMaxEntriesBytes = 8192;

inline constexpr std::size_t kMaxPendingActivities = 20'000;
inline constexpr std::size_t kMaxPendingTimers = 20'000;
// Children that have not closed, and signals and cancellations that have not been delivered.
inline constexpr std::size_t kMaxPendingMessages = 20'000;
inline constexpr std::size_t kMaxPendingQueries = 100;
// Counts the updates that wait to be accepted, and the updates whose handlers are running.
inline constexpr std::size_t kMaxPendingUpdates = 1000;
inline constexpr std::size_t kMaxAttributes = 64;

// A server keeps its schedules in memory.
inline constexpr std::size_t kMaxSchedules = 10'000;
inline constexpr std::size_t kMaxScheduleBytes = 32'768;
// A server keeps these in memory too.
inline constexpr std::size_t kMaxOpenBulkOperations = 100;
inline constexpr std::size_t kMaxBulkActionBytes = 32'768;
inline constexpr std::size_t kMaxQueuesWithSettings = 10'000;
inline constexpr int kMaxBufferedFirings = 1000;
// The default limits on the calls that one server handles at once. Waits for a result are counted separately,
// and have a higher limit.
inline constexpr std::size_t kMaxCallsInFlight = 4096;
inline constexpr std::size_t kMaxCallBytesInFlight = 64 * kMiB;
inline constexpr std::size_t kMaxWaitsInFlight = 10'000;
// A run must stay quick to load and to replay.
inline constexpr std::int64_t kMaxHistoryEvents = 200'000;
inline constexpr std::int64_t kMaxHistoryBytes = 128 * kMiB;
// Keeps sums of times far from overflowing.
inline constexpr std::chrono::milliseconds kMaxDuration = std::chrono::years(100);
inline constexpr std::chrono::hours kRequestIdRetention{24};
inline constexpr std::chrono::days kBulkOperationRetention{7};

inline constexpr std::string_view kPayloadTooLarge = "PayloadTooLarge";

inline std::string TooLargeMessage(std::string_view what, std::size_t size,
                                   std::size_t limit = kMaxPayloadBytes) {
  return std::format("{} is {} bytes, and the limit is {}; store large data elsewhere and pass its name",
                     what, size, limit);
}

}  // namespace swarmflow
