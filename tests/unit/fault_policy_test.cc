#include "tests/support/support.h"
#include "training_sdk/contract.h"
#include "workflows/recovery/policy.h"

namespace swarmflow::test {
namespace {

TEST(FaultPolicy, RespondsToEachFaultAsTheTableSays) {
  using enum training::Fault::Kind;
  using enum training::Response::Blame;
  using enum training::Response::Next;
  using enum training::Response::Counts;
  struct Row {
    training::Fault fault;
    training::Circumstances past;
    training::Response expected;
  };
  const training::Fault full_store{.kind = kStoreTrouble, .in_background = true};
  const std::vector<Row> table = {
      {{kWorkerLost}, {}, {kForgetWorker, kRecover, kNot}},
      {{kWorkerLost}, {.failures = 9, .lasting_failures = 7}, {kForgetWorker, kRecover, kNot, 3200ms}},
      {{kWorkerLeaving}, {.failures = 9}, {kLetLeave, kPlaceAgain, kNot}},
      {{kBrokenLink}, {.failures = 2}, {kRecheckPeer, kRecover, kAsPassing, 50ms}},
      {{kBrokenLink}, {.failures = 3}, {kIsolatePeer, kRecover, kAsPassing, 100ms}},
      {full_store, {}, {kRecheckWorker, kWaitForStore, kAsPassing, 500ms}},
      {full_store, {.failures = 100}, {kRecheckWorker, kWaitForStore, kAsPassing, 6400ms}},
      {full_store, {.placed = false}, {kMarkUnfit, kRecover, kAsPassing}},
      {{kStoreTrouble}, {.has_other_workers = false}, {kMarkUnfit, kRecover, kAsPassing}},
      {{kBadFiles}, {.lasting_failures = 7}, {kMarkUnfit, kRecover, kAsPassing}},
      {{kBadFiles}, {.worker_was_at_fault = true}, {kMarkUnfit, kRecover, kAsLasting}},
      {{kBadFiles}, {.has_other_workers = false}, {kMarkUnfit, kPause, kAsPassing}},
      {{kUnreadableCheckpoint}, {}, {kAskOtherReaders, kRecover, kAsPassing}},
      {{kUnreadableCheckpoint}, {.has_checkpoint = false}, {kBackOff, kRecover, kAsLasting}},
      {{kLayerMissing}, {}, {kNobody, kRecover, kAsLasting}},
      {{kOutOfMemory}, {.lasting_failures = 7}, {kLowerMemory, kRecover, kAsPassing}},
      {{kWrongWeights}, {}, {kDiscardWeights, kRecover, kAsLasting}},
      {{kBadStep}, {}, {kNobody, kRecover, kAsLasting}},
      {{kBadStep}, {.pause_requested = true}, {kNobody, kPlaceAgain, kAsLasting}},
      {{kOther}, {.failures = 6, .lasting_failures = 6}, {kBackOff, kRecover, kAsLasting, 800ms}},
      {{kOther}, {.failures = 7, .lasting_failures = 7}, {kBackOff, kPause, kAsLasting}}};
  for (const auto& [number, row] : std::views::enumerate(table))
    EXPECT_EQ(training::RespondTo(row.fault, row.past), row.expected) << "row " << number;
}

TEST(FaultPolicy, AFaultsKindComesFromTheFailuresTypeAndNeverFromItsText) {
  const auto kind_of = [](const Failure& failure) { return training::FaultAt({}, failure).kind; };
  EXPECT_EQ(kind_of({.type = std::string(training::kOutOfMemory)}), training::Fault::Kind::kOutOfMemory);
  EXPECT_EQ(kind_of({.type = "Exception", .message = "out of memory"}), training::Fault::Kind::kOther);
  EXPECT_EQ(kind_of({.kind = Failure::Kind::kWorkerLost}), training::Fault::Kind::kWorkerLost);
}

}  // namespace
}  // namespace swarmflow::test
