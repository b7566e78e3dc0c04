#include "tests/cluster/hosts.h"

#include <absl/strings/str_join.h>

#include <fcntl.h>
#include <sched.h>

#include <fstream>
#include "common/random.h"
#include "server/postgres/private_postgres.h"

namespace swarmflow::test {
namespace {

constexpr int kMaxHosts = 40;
bool has_namespaces = false;
std::set<int> numbers_in_use;

fs::path IpProgram() {
  for (const char* path : {"/usr/sbin/ip", "/sbin/ip", "/usr/bin/ip"}) {
    if (fs::exists(path)) return path;
  }
  return {};
}

void Ip(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), IpProgram());
  RunOrThrow(std::move(arguments));
}

std::string AddressNumber(int number) {
  static const std::string loopback =
      std::format("127.{}.{}", 1 + SystemRandom() % 250, SystemRandom() % 250);
  return std::format("{}.{}", has_namespaces ? "10.77.0" : loopback, number);
}

// Threads stay in the namespace that they were started in, so this must come before gRPC has any.
class PrivateNetwork final : public ::testing::Environment {
  void SetUp() override {
    has_namespaces = !IpProgram().empty() && unshare(CLONE_NEWNET) == 0;
    if (!has_namespaces) return;
    Ip({"link", "set", "lo", "up"});
    Ip({"link", "add", "hub", "address", "02:00:00:00:01:01", "up", "type", "bridge"});
    Ip({"address", "add", HubAddress() + "/24", "dev", "hub"});
  }
};
const auto* const kPrivateNetwork = ::testing::AddGlobalTestEnvironment(new PrivateNetwork);

}  // namespace

bool HasNetworkNamespaces() { return has_namespaces; }
std::string HubAddress() { return AddressNumber(1); }

std::vector<std::string> AllHostAddresses() {
  return std::views::iota(2, 2 + kMaxHosts) | std::views::transform(AddressNumber) |
         std::ranges::to<std::vector>();
}

fs::path ToolPath(std::string_view name) { return server::PostgresProgram("postgres").parent_path() / name; }

void RunOrThrow(std::vector<std::string> command) {
  const std::string shown = absl::StrJoin(command, " ");
  if (const ProgramOutput result = RunProgram(std::move(command)); result.status != 0)
    throw std::runtime_error(std::format("{} failed: {}", shown, result.errors));
}

Host::Host(std::optional<LinkShape> shape) : cable_(std::format("cable{}", UniqueName().substr(5))) {
  while (!numbers_in_use.insert(number_).second) ++number_;
  address_ = AllHostAddresses().at(number_ - 2);
  if (!has_namespaces) return;
  holder_ = std::make_unique<Process>(
      ProcessOptions{.command = {"/bin/sleep", "infinity"}, .prepare = [] { unshare(CLONE_NEWNET); }});
  const fs::path path = std::format("/proc/{}/ns/net", holder_->Id());
  WaitUntil([&] { return fs::read_symlink(path) != fs::read_symlink("/proc/self/ns/net"); });
  namespace_ = Descriptor(path, O_RDONLY);
  std::vector<std::string> command = {"link", "add", cable_, "up", "master", "hub", "type", "veth", "peer"};
  if (shape) {
    link_ = std::make_unique<ShapedLink>("inner", cable_, *shape);
    Ip({"link", "set", cable_, "up", "master", "hub"});
    command = {"link", "set", "inner"};
  }
  command.insert(command.end(), {"name", "eth0", "address", std::format("02:00:00:00:01:{:02x}", number_),
                                 "netns", std::to_string(holder_->Id())});
  Ip(std::move(command));
  RunInside({"address", "add", address_ + "/24", "dev", "eth0"});
  for (const char* device : {"lo", "eth0"}) RunInside({"link", "set", device, "up"});
}

Host::~Host() {
  numbers_in_use.erase(number_);
  if (has_namespaces && !link_) Ip({"link", "delete", cable_});
}

std::function<void()> Host::Enter() const {
  if (!has_namespaces) return nullptr;
  return [descriptor = namespace_.Get()] {
    if (setns(descriptor, CLONE_NEWNET) != 0) _exit(126);
  };
}

void Host::RunInside(std::vector<std::string> ip_arguments) const {
  ip_arguments.insert(ip_arguments.begin(), IpProgram());
  if (Process({.command = ip_arguments, .prepare = Enter()}).Wait() != 0)
    throw std::runtime_error(absl::StrJoin(ip_arguments, " ") + " failed");
}

void Host::CutFrom(const std::string& address) const {
  RunInside(
      {"neighbour", "replace", address, "lladdr", "02:00:00:00:00:00", "dev", "eth0", "nud", "permanent"});
}

std::uint64_t Host::SentBytes() const {
  std::ifstream devices(std::format("/proc/{}/net/dev", holder_->Id()));
  for (std::string word; devices >> word && word != "eth0:";) {
  }
  std::uint64_t count = 0;
  for (int column = 0; column < 9; ++column) devices >> count;  // Eight are of what it has received.
  return count;
}

void Host::Isolate() const { Ip({"link", "set", cable_, "nomaster"}); }

void Host::Heal() const {
  Ip({"link", "set", cable_, "master", "hub"});
  RunInside({"neighbour", "flush", "dev", "eth0", "nud", "all"});
}

}  // namespace swarmflow::test
