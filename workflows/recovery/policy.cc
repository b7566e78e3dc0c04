#include "workflows/recovery/policy.h"

#include <algorithm>

namespace swarmflow::training {
namespace {

using namespace std::chrono_literals;
using Blame = Response::Blame;
using Counts = Response::Counts;
using Next = Response::Next;

// An address may answer a ping and still not carry tensors. This many failures in a row are taken to show
// that.
constexpr std::uint32_t kMaxLinkFailures = 3;

std::pair<Blame, Counts> Judge(const Fault& fault, const Circumstances& past) {
  using enum Fault::Kind;
  switch (fault.kind) {
    case kWorkerLost: return {Blame::kForgetWorker, Counts::kNot};
    case kWorkerLeaving: return {Blame::kLetLeave, Counts::kNot};
    case kBrokenLink:
      return {past.failures < kMaxLinkFailures ? Blame::kRecheckPeer : Blame::kIsolatePeer,
              Counts::kAsPassing};
    case kStoreTrouble:
      return {fault.in_background && past.placed ? Blame::kRecheckWorker : Blame::kMarkUnfit,
              Counts::kAsPassing};
    // Several workers may each turn out to have a bad mount, beside a good one.
    case kBadFiles:
      return {Blame::kMarkUnfit, past.worker_was_at_fault ? Counts::kAsLasting : Counts::kAsPassing};
    case kUnreadableCheckpoint:
      if (past.has_checkpoint) return {Blame::kAskOtherReaders, Counts::kAsPassing};
      break;
    case kOutOfMemory: return {Blame::kLowerMemory, Counts::kAsPassing};
    case kWrongWeights: return {Blame::kDiscardWeights, Counts::kAsLasting};
    // Publishing it again mends the file. If it still cannot be read, the trouble is the reader's.
    case kDamagedOuterGradient:
      return {past.failures == 0 ? Blame::kNobody : Blame::kBackOff, Counts::kAsLasting};
    case kLayerMissing:
    case kBadStep: return {Blame::kNobody, Counts::kAsLasting};
    case kCanceled:
    case kOther: break;
  }
  return {Blame::kBackOff, Counts::kAsLasting};
}

// The first two failures are retried at once.
Duration BackoffAfter(std::uint32_t failures) {
  return failures < 3 ? 0ms : 50ms * (1 << std::min(failures - 3, 7U));
}

}  // namespace

Response RespondTo(const Fault& fault, const Circumstances& past) {
  const auto [blame, counts] = Judge(fault, past);
  const Duration backoff = BackoffAfter(past.failures + (counts == Counts::kNot ? 0 : 1));
  if (blame == Blame::kLetLeave || (fault.kind == Fault::Kind::kBadStep && past.pause_requested))
    return {blame, Next::kPlaceAgain, counts};
  if (blame == Blame::kRecheckWorker)
    return {blame, Next::kWaitForStore, counts, std::max<Duration>(backoff, 500ms)};
  if ((fault.kind == Fault::Kind::kBadFiles && !past.has_other_workers) ||
      (counts == Counts::kAsLasting && past.lasting_failures + 1 >= kMaxLastingFailures))
    return {blame, Next::kPause, counts};
  return {blame, Next::kRecover, counts, backoff};
}

}  // namespace swarmflow::training
