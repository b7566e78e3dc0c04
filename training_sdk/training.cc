#include "swarmflow/training.h"

#include "activities/data/export.h"
#include "training_sdk/config_file.h"
#include "training_sdk/training_client.h"

namespace swarmflow::training {

Config ReadConfig(const fs::path& file) { return LoadConfig({.file = file}); }

Progress GetProgress(const Client& client, const std::string& id) {
  return DescribeTraining(client, id).progress;
}

Exported ExportWeights(const ExportRequest& request) { return WriteExport(request); }

}  // namespace swarmflow::training
