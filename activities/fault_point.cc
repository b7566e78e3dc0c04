#include "activities/fault_point.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <format>

namespace swarmflow::training {

void FaultPoint(std::string_view name, std::int64_t step) {
  static const char* const folder = std::getenv("SWARMFLOW_FAULT_DIR");
  if (folder == nullptr) return;
  const std::string file = std::format("{}/{}", folder, name);
  if (unlink(file.c_str()) == 0 || unlink(std::format("{}-{}", file, step).c_str()) == 0)
    std::ignore = raise(SIGSTOP);
}

}  // namespace swarmflow::training
