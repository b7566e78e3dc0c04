#include "common/net/accounts.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <format>

#include "common/files.h"

namespace swarmflow {
namespace {

// The socket at `local` that is connected to `remote`, or else the one that listens there.
std::optional<inet_diag_msg> FindSocket(const Address& local, const Address& remote) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{{.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
            {.sdiag_protocol = IPPROTO_TCP, .idiag_states = ~0U}};
  inet_diag_sockid& id = request.body.id;
  request.body.sdiag_family = local.host.contains(':') ? AF_INET6 : AF_INET;
  id.idiag_sport = htons(static_cast<std::uint16_t>(local.port));
  id.idiag_dport = htons(static_cast<std::uint16_t>(remote.port));
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  if (inet_pton(request.body.sdiag_family, local.BareHost().c_str(), id.idiag_src) != 1 ||
      inet_pton(request.body.sdiag_family, remote.BareHost().c_str(), id.idiag_dst) != 1)
    return std::nullopt;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const bool found = send(kernel.Get(), &request, sizeof request, 0) == sizeof request &&
                     recv(kernel.Get(), &answer, sizeof answer, 0) == sizeof answer &&
                     answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  return found ? std::optional(answer.body) : std::nullopt;
}

Address EndOf(int socket, int (*name_of)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage name{};
  socklen_t length = sizeof name;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (name_of(socket, reinterpret_cast<sockaddr*>(&name), &length) != 0 ||
      getnameinfo(reinterpret_cast<sockaddr*>(&name), length, host.data(), host.size(), port.data(),
                  port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    return {};
  return {name.ss_family == AF_INET6 ? std::format("[{}]", host.data()) : host.data(),
          std::stoi(port.data())};
}

}  // namespace

bool IsOwnAccount(std::optional<uid_t> account) { return account == geteuid() || account == 0U; }

std::string DescribeAccount(std::optional<uid_t> account) {
  if (!account) return "an account that the kernel does not name";
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> texts{};
  getpwuid_r(*account, &entry, texts.data(), texts.size(), &found);
  return found == nullptr ? std::format("account {}", *account) : std::format("account '{}'", entry.pw_name);
}

std::optional<uid_t> CallerAccount(const Address& ours, const Address& theirs) {
  // A socket that no process holds any more has no inode, and is shown as root's.
  const std::optional<inet_diag_msg> found = FindSocket(theirs, ours);
  return found && found->idiag_inode != 0 && found->idiag_state != TCP_LISTEN
             ? std::optional(found->idiag_uid)
             : std::nullopt;
}

std::optional<uid_t> CalleeAccount(const Address& ours, const Address& theirs) {
  // Look up the listener first: a connection that is still unaccepted afterwards is in that listener's queue.
  const std::optional<uid_t> listener = ListenerAccount(theirs);
  const std::optional<inet_diag_msg> found = FindSocket(theirs, ours);
  if (!found) return std::nullopt;
  if (found->idiag_inode != 0) return found->idiag_uid;
  return found->idiag_state == TCP_ESTABLISHED || found->idiag_state == TCP_SYN_RECV ? listener
                                                                                     : std::nullopt;
}

std::optional<uid_t> ListenerAccount(const Address& address) {
  return FindSocket(address, {address.host, 0}).transform([](const inet_diag_msg& found) {
    return found.idiag_uid;
  });
}

Address LocalEnd(int socket) { return EndOf(socket, getsockname); }
Address RemoteEnd(int socket) { return EndOf(socket, getpeername); }

}  // namespace swarmflow
