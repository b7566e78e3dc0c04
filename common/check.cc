#include "common/check.h"

#include <cstdlib>
#include <iostream>

namespace swarmflow {

void CheckFailed(const char* condition, std::source_location where) {
  std::cerr << where.file_name() << ':' << where.line() << ": this is a bug in Swarmflow: expected "
            << condition << '\n';
  std::abort();
}

}  // namespace swarmflow
