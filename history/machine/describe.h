#pragma once

#include "history/machine/run.h"
#include "swarmflow/v1/api.pb.h"

namespace swarmflow::history {

pb::RunSummary Summarize(const Run& run);
// Sets the chain's id and start time, in a summary that has its own.
void SetChain(pb::RunSummary& summary, const std::string& chain_id);

// Fills in every field except `obstacles`, which needs knowledge of the workers.
pb::DescribeWorkflowResponse Describe(const Run& run, TimePoint now);

}  // namespace swarmflow::history
