#pragma once

// What to do about a fault, as a pure function. recovery.cc carries the response out.

#include "workflows/recovery/fault.h"

namespace swarmflow::training {

// What a response depends on, besides the fault.
struct Circumstances {
  // Since the last update: all counted failures, and those that time or other machines were not expected to
  // mend.
  std::uint32_t failures = 0;
  std::uint32_t lasting_failures = 0;
  bool worker_was_at_fault = false;  // The fault's worker has caused an earlier one.
  bool has_other_workers = true;     // That are fit, or may yet be found so.
  bool has_checkpoint = true;
  bool placed = true;
  bool pause_requested = false;
};

struct Response {
  enum class Blame : std::uint8_t {
    kNobody,
    kLetLeave,
    kForgetWorker,
    kRecheckWorker,
    kRecheckPeer,
    kIsolatePeer,  // It may work only alone.
    kLowerMemory,
    kMarkUnfit,
    kBackOff,
    kAskOtherReaders,
    kDiscardWeights,
  };
  enum class Next : std::uint8_t {
    kPlaceAgain,    // Without counting a recovery.
    kRecover,       // By a new placement.
    kWaitForStore,  // The stages stay as they are.
    kPause,
  };
  enum class Counts : std::uint8_t { kNot, kAsPassing, kAsLasting };

  Blame blame = Blame::kNobody;
  Next next = Next::kRecover;
  Counts counts = Counts::kAsPassing;
  Duration delay{};  // Before the run goes on.

  bool operator==(const Response&) const = default;
};

// This many lasting failures without an update between them pause the run.
inline constexpr std::uint32_t kMaxLastingFailures = 8;

Response RespondTo(const Fault& fault, const Circumstances& past);

}  // namespace swarmflow::training
