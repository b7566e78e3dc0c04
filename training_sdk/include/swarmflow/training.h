// Starting, following and exporting training runs from your own programs. Link swarmflow::training, which
// needs no LibTorch. For use inside workflows, see swarmflow/training/workflow.h.
#pragma once

#include <filesystem>
#include <string>

#include "swarmflow/client.h"
#include "swarmflow/training/workflow.h"

namespace swarmflow::training {

// Reads a configuration as swarmctl does, with its paths made absolute. Throws ConfigError, or
// std::system_error if the file cannot be read.
Config ReadConfig(const std::filesystem::path& file);

// The run's last recorded state, with the engine's word on its status and on what it waits for. Unlike
// the query kProgress, it needs no worker. Throws RpcError, or std::runtime_error for another workflow.
Progress GetProgress(const Client& client, const std::string& id);

// Writes a checkpoint's weights as one safetensors file or a Hugging Face folder, on this machine. It
// replaces only an earlier export, and only with a whole one. Damaged checkpoints are logged and passed over.
// Throws std::runtime_error.
Exported ExportWeights(const ExportRequest& request);

}  // namespace swarmflow::training
