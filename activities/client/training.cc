#include "swarmflow/training.h"

#include "activities/client/config_file.h"
#include "activities/client/training_client.h"
#include "activities/formats/export.h"

namespace swarmflow::training {

Config ReadConfig(const fs::path& file) { return LoadConfig({.file = file}); }

Exported ExportWeights(const ExportRequest& request) { return WriteExport(request); }

}  // namespace swarmflow::training
