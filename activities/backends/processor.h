#pragma once

#include <fstream>
#include <set>
#include <sstream>
#include <string>

namespace swarmflow::training {

// This machine's processor, as the kernel describes it. Every choice and label that depends on it starts
// here.
struct Processor {
  std::string vendor;  // Such as "AuthenticAMD".
  // "cpu", and then its family, its model's number and its name. It is part of a kind of arithmetic.
  std::string model = "cpu";
  std::set<std::string> flags;  // Such as "avx512f".
};

inline const Processor& ThisProcessor() {
  static const Processor processor = [] {
    Processor found;
    std::ifstream info("/proc/cpuinfo");
    for (std::string line; std::getline(info, line) && !line.empty();) {
      std::istringstream value(line.substr(line.find(':') + 1));
      if (line.starts_with("vendor_id")) value >> found.vendor;
      if (line.starts_with("cpu family") || line.starts_with("model")) found.model += value.str();
      for (std::string flag; line.starts_with("flags") && value >> flag;) found.flags.insert(flag);
    }
    return found;
  }();
  return processor;
}

}  // namespace swarmflow::training
