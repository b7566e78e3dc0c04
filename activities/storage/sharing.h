#pragma once

#include <vector>

#include "common/files.h"

namespace swarmflow::training {

// Opens `copy`, which only its owner can read, to the accounts that can reach and read all of `sources`, as
// far as its own folder is open to them. Objects in S3 have no accounts, and count as open.
void ShareLikeSources(const fs::path& copy, const std::vector<fs::path>& sources);

}  // namespace swarmflow::training
