#pragma once

// Which of this machine's accounts holds a socket. Loopback is open to all of them, so a port without
// credentials serves only its own account and root. The kernel is asked through sock_diag.

#include <sys/types.h>

#include <optional>
#include <string>

#include "common/net/address.h"

namespace swarmflow {

// Whether `account` is this process's account or root.
bool IsOwnAccount(std::optional<uid_t> account);
// Returns "account 'ada'", or a phrase that says that the account is unknown.
std::string DescribeAccount(std::optional<uid_t> account);

// The next three functions need numeric addresses, and return nothing for a socket that has been closed.

// The account that has dialled `ours` from `theirs`.
std::optional<uid_t> CallerAccount(const Address& ours, const Address& theirs);
// The account that we have dialled.
std::optional<uid_t> CalleeAccount(const Address& ours, const Address& theirs);
std::optional<uid_t> ListenerAccount(const Address& address);

// The two ends of a connected socket.
Address LocalEnd(int socket);
Address RemoteEnd(int socket);

}  // namespace swarmflow
