#pragma once

#include "cli/engine/workflow_actions.h"

namespace swarmflow::cli {

// Gives a command that acts on one workflow --all, --yes and the filters.
void AddBulkFlags(CLI::App& command, const std::shared_ptr<WorkflowFlags>& flags, const Globals& globals,
                  BulkAction::Kind kind, WorkflowAction* on_one);

}  // namespace swarmflow::cli
