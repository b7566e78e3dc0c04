// Runs and their histories, as swarmctl prints them.
#pragma once

#include "cli/output/output.h"

namespace swarmflow::cli {

void PrintRuns(const Globals& globals, const std::vector<RunSummary>& runs, bool with_reasons);

// `code_waits` is the workflow's answer to kWaits.
void PrintDescription(const Globals& globals, const RunDescription& run,
                      const std::vector<std::string>& code_waits);

void PrintHistory(const Globals& globals, const std::vector<HistoryEvent>& events);
// Prints one event on one line, without buffering.
void PrintEvent(const Globals& globals, const HistoryEvent& event);

// A failure with its causes, on one line.
std::string ShowFailure(const Failure& failure);

}  // namespace swarmflow::cli
