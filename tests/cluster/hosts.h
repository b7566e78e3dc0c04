#pragma once

#include <memory>

#include "tests/cluster/shaped_link.h"
#include "tests/support/support.h"

namespace swarmflow::test {

// Where the test may make network namespaces, which takes root and iproute2, it moves into one of its own
// before anything else, and each Host is another on a bridge. Elsewhere a Host is a loopback address.
bool HasNetworkNamespaces();
// The address at which hosts reach the test's own process and its PostgreSQL.
std::string HubAddress();
// Those that hosts get, in turn.
std::vector<std::string> AllHostAddresses();

// A program of the environment that the tests were built in.
fs::path ToolPath(std::string_view name);
// Throws unless it succeeds.
void RunOrThrow(std::vector<std::string> command);

class Host {
 public:
  // A shape needs network namespaces.
  explicit Host(std::optional<LinkShape> shape = std::nullopt);
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host();

  [[nodiscard]] const std::string& Address() const { return address_; }
  // For ProcessOptions::prepare.
  [[nodiscard]] std::function<void()> Enter() const;

  // Its packets to that address, or to all, vanish without an error. These need network namespaces.
  void CutFrom(const std::string& address) const;
  void Isolate() const;
  void Heal() const;
  // All that it has put on its cable, headers included.
  [[nodiscard]] std::uint64_t SentBytes() const;
  [[nodiscard]] int RefusedConnections() const { return link_ ? link_->RefusedConnections() : 0; }

 private:
  void RunInside(std::vector<std::string> ip_arguments) const;

  int number_ = 2;
  std::string address_;
  std::string cable_;
  std::unique_ptr<Process> holder_;
  Descriptor namespace_;
  std::unique_ptr<ShapedLink> link_;
};

}  // namespace swarmflow::test
