#pragma once

#include <fstream>
#include <string>

namespace swarmflow::training {

// "cpu", and then the family, the model's number and the name of this machine's processor, as the kernel
// gives them. Another library's bits may depend on it, so it is part of a child's kind of arithmetic.
inline std::string ProcessorModel() {
  std::string model = "cpu";
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    if (line.starts_with("cpu family") || line.starts_with("model")) model += line.substr(line.find(':') + 1);
  }
  return model;
}

}  // namespace swarmflow::training
