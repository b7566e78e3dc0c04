#include "activities/fault_point.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

namespace swarmflow::training {

void FaultPoint(std::string_view name) {
  static const char* const kFolder = std::getenv("SWARMFLOW_FAULT_DIR");
  if (kFolder != nullptr && unlink((std::filesystem::path(kFolder) / name).c_str()) == 0)
    std::ignore = raise(SIGSTOP);
}

}  // namespace swarmflow::training
