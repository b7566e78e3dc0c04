#pragma once

#include "history/machine/run.h"
#include "swarmflow/v1/api.pb.h"

namespace swarmflow::history {

pb::RunSummary Summarize(const Run& run);

// Fills in every field except `obstacles`, which needs knowledge of the workers.
pb::DescribeWorkflowResponse Describe(const Run& run, TimePoint now);

}  // namespace swarmflow::history
