#include "common/net/address.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <arpa/inet.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <format>
#include <stdexcept>

namespace swarmflow {

Address Address::Parse(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && colon > 0) {
    Address address{.host = absl::AsciiStrToLower(text.substr(0, colon))};
    const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), address.port);
    const bool bracketed = address.host.starts_with('[') && address.host.ends_with(']');
    const bool plain = address.host.find_first_of(bracketed ? "/ ," : ":/ ,") == std::string::npos;
    if (plain && error == std::errc() && end == text.end() && address.port >= 0 && address.port < 65536) {
      return address;
    }
  }
  throw std::invalid_argument(
      std::format("'{}' is not an address; write HOST:PORT, such as {}", text, kDefaultAddress));
}

bool Address::IsLoopback() const {
  in_addr parsed{};
  if (inet_pton(AF_INET, host.c_str(), &parsed) == 1) return ntohl(parsed.s_addr) >> 24 == 127;
  return host == "localhost" || host == "[::1]";
}

std::vector<Address> ServerAddresses(std::string_view given) {
  const char* from_environment = std::getenv("SWARMFLOW_ADDRESS");
  if (given.empty() && from_environment != nullptr) given = from_environment;
  if (given.empty()) given = kDefaultAddress;
  std::vector<Address> addresses;
  for (const std::string_view part : absl::StrSplit(given, ',')) addresses.push_back(Address::Parse(part));
  return addresses;
}

Address Advertised(std::string_view given, const Address& listening) {
  Address address = given.empty() ? listening : Address::Parse(given);
  if (address.IsWildcard()) address.host = absl::AsciiStrToLower(HostName());
  if (address.port == 0) address.port = listening.port;
  return address;
}

std::string HostName() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

}  // namespace swarmflow
