#pragma once

// The folder of a `train local`:
//
//   server/  logs/  checkpoints/
//   status.json     the last state that was seen, for reading with nothing running

#include <optional>

#include "activities/client/training_client.h"

namespace swarmflow::cli {

struct LocalStatus : training::Training {
  fs::path home;           // Where the folder was when this was written.
  std::string origin_dir;  // The checkpoint.dir that the run started from, if any.
};

// What status.json holds, if there is one. If the folder has been moved or copied, the configuration's paths
// have followed it.
std::optional<LocalStatus> ReadLocalStatus(const fs::path& folder);
void WriteLocalStatus(const fs::path& folder, const training::Training& run, const std::string& origin_dir);

// Holds the folder for this process. Throws std::runtime_error if another does.
Descriptor LockLocalFolder(const fs::path& folder);
bool IsInUse(const fs::path& folder);
// Of the server of the `train local` that is using the folder. Throws if none is.
std::string LocalServerAddress(const fs::path& folder);

// A sentence, if the disk has too little room for the database to go on.
std::optional<std::string> FullDisk(const fs::path& folder);

// The last recorded progress, with what holds the run up now.
training::Progress DescribeLocalRun(const fs::path& folder, training::Progress recorded);

}  // namespace swarmflow::cli
