#pragma once

// The devices that the arithmetic can run on, named "cpu", "cuda:0" and so on.

#include <cstdint>
#include <string>
#include <vector>

namespace swarmflow::training {

struct Device {
  std::string name = "cpu";
  // All that decides the bits of a result there: the device's model, the library and our own maths.
  std::string arithmetic;
  std::uint64_t memory_bytes = 0;  // 0 for the CPU.

  [[nodiscard]] bool IsCpu() const { return name == "cpu"; }
};

std::vector<Device> FindDevices();

// The devices with these names, in any letter case; "cuda" means every GPU. It sets the process up to repeat
// its results on them. Throws std::invalid_argument, listing those that were found, if one is not there.
std::vector<Device> OpenDevices(const std::vector<std::string>& names);

}  // namespace swarmflow::training
