#include "swarmflow/payload.h"

#include <array>
#include <format>

#include "common/json.h"

namespace swarmflow::internal {

void ExpectEncoding(const Payload& payload, Payload::Encoding expected) {
  if (payload.encoding == expected) return;
  constexpr std::array kNames = {"JSON", "Protobuf", "bytes"};
  const auto name = [&](Payload::Encoding encoding) {
    const auto index = static_cast<std::size_t>(encoding);
    return index < kNames.size() ? kNames[index] : "an unknown encoding";
  };
  throw DecodeError(
      std::format("the payload is in {}, and not in {}", name(payload.encoding), name(expected)));
}

nlohmann::json ParseJson(const Payload& payload) {
  ExpectEncoding(payload, Payload::Encoding::kJson);
  if (payload.data.empty()) return nullptr;
  try {
    return ReadJson(payload.data);
  } catch (const std::invalid_argument& error) {
    throw DecodeError(std::format("the payload is not JSON: {}", error.what()));
  }
}

}  // namespace swarmflow::internal
