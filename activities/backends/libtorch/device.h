#pragma once

// The devices that the arithmetic can run on, named "cpu", "cuda:0" and so on.

#include <cstdint>
#include <string>
#include <vector>

#include "activities/backends/backend.h"

namespace swarmflow::training {

std::vector<Device> FindDevices();

// The devices with these names, in any letter case; "cuda" means every GPU. It sets the process up to repeat
// its results on them. Throws std::invalid_argument, listing those that were found, if one is not there.
std::vector<Device> OpenDevices(const std::vector<std::string>& names);

}  // namespace swarmflow::training
