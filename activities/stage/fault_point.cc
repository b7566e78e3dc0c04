#include "activities/stage/fault_point.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <format>

namespace swarmflow::training {

bool FaultAsked(std::string_view name, std::int64_t step) {
  static const char* const folder = std::getenv("SWARMFLOW_FAULT_DIR");
  if (folder == nullptr) return false;
  const std::string file = std::format("{}/{}", folder, name);
  return unlink(file.c_str()) == 0 || unlink(std::format("{}-{}", file, step).c_str()) == 0;
}

void FaultPoint(std::string_view name, std::int64_t step) {
  if (FaultAsked(name, step)) std::ignore = raise(SIGSTOP);
}

}  // namespace swarmflow::training
