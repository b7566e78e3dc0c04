#include "cli/output.h"

#include <iostream>

#include "common/text.h"

namespace swarmflow::cli {

void Globals::Print(const OrderedJson& json, const Rows& rows) const {
  if (WantsJson()) {
    std::cout << JsonText(json) << '\n';
    return;
  }
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i + 1 < row.size(); ++i)
      widths[i] = std::max(widths[i], Printable(row[i]).size());
  }
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i)
      std::cout << std::format("{:<{}}", Printable(row[i]), widths[i] + 2);
    std::cout << Printable(row.back()) << '\n';
  }
}

std::string JsonText(const OrderedJson& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, OrderedJson::error_handler_t::replace);
}

OrderedJson ShowPayload(const Payload& payload) {
  try {
    return Decode<nlohmann::json>(payload);
  } catch (const DecodeError&) {
    return std::format("<{} of {}>", FormatBytes(payload.data.size()),
                       payload.encoding == Payload::Encoding::kProtobuf ? "Protobuf" : "bytes");
  }
}

}  // namespace swarmflow::cli
