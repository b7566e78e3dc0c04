#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace swarmflow {

inline constexpr std::string_view kDefaultAddress = "127.0.0.1:7433";

struct Address {
  std::string host;  // An IPv6 address keeps its brackets.
  int port = 0;

  // Throws std::invalid_argument unless `text` is HOST:PORT.
  static Address Parse(std::string_view text);

  [[nodiscard]] std::string ToString() const { return host + ':' + std::to_string(port); }
  [[nodiscard]] std::string BareHost() const {
    return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  }
  [[nodiscard]] bool IsLoopback() const;
  [[nodiscard]] bool IsWildcard() const { return host == "0.0.0.0" || host == "[::]"; }
};

// The comma-separated servers in `given`, or else in SWARMFLOW_ADDRESS, or else the default one.
std::vector<Address> ServerAddresses(std::string_view given);

// Where others reach a process that listens on `listening`. Port 0 in `given` stands for the one listened on.
Address Advertised(std::string_view given, const Address& listening);

std::string HostName();

}  // namespace swarmflow
