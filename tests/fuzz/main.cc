// libFuzzer's entry points, for the parser that SWARMFLOW_FUZZ names. Its samples are put in the corpus
// first.
#include "common/files.h"
#include "tests/fuzz/parsers.h"

namespace {

bool (*check_bytes)(std::string_view) = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* /*argc*/,
                                    char*** argv) {  // NOLINT(readability-identifier-naming)
  const char* name = std::getenv("SWARMFLOW_FUZZ");
  for (const swarmflow::test::Parser& parser : swarmflow::test::Parsers()) {
    if (name == nullptr || parser.name != name) continue;
    check_bytes = parser.check;
    for (int number = 0; const std::string& sample : parser.samples) {
      if (swarmflow::fs::is_directory((*argv)[1]))
        swarmflow::WriteFile(std::format("{}/sample-{}", (*argv)[1], ++number), sample);
    }
  }
  if (check_bytes == nullptr) throw std::invalid_argument("SWARMFLOW_FUZZ must name a parser");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data,
                                      std::size_t size) {  // NOLINT(readability-identifier-naming)
  check_bytes({reinterpret_cast<const char*>(data), size});
  return 0;
}
