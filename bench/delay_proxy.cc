#include "bench/delay_proxy.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace swarmflow::bench {
namespace {

// Binds or connects a new socket to PostgreSQL's name for one in that folder.
int OpenSocket(const fs::path& folder, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  (folder / ".s.PGSQL.5432").native().copy(address.sun_path, sizeof address.sun_path - 1);
  const int opened = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (attach(opened, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot use a socket in " + folder.string());
  return opened;
}

// Each side waits for an answer before it sends again, so sleeping delays a message and not those behind it.
void Carry(int from, int to, std::chrono::microseconds delay) {
  prctl(PR_SET_TIMERSLACK, 1);
  std::vector<char> buffer(1 << 20);
  for (ssize_t size = 0; (size = read(from, buffer.data(), buffer.size())) > 0;) {
    std::this_thread::sleep_for(delay);
    if (send(to, buffer.data(), size, MSG_NOSIGNAL) != size) break;
  }
  shutdown(to, SHUT_RDWR);
}

fs::path MakePrivate(const fs::path& folder) {
  fs::create_directory(folder);
  fs::permissions(folder, fs::perms::owner_all);
  return folder;
}

}  // namespace

DelayProxy::DelayProxy(const fs::path& folder, fs::path target, std::chrono::microseconds round_trip)
    : target_(std::move(target)),
      one_way_(round_trip / 2),
      folder_(MakePrivate(folder), O_PATH),
      listener_(OpenSocket(SocketFolder(), bind)) {
  listen(listener_, SOMAXCONN);
  acceptor_ = std::jthread([this] { Accept(); });
}

DelayProxy::~DelayProxy() {
  shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  close(listener_);
}

// The socket's path must be short, however deep the folder lies.
std::string DelayProxy::SocketFolder() const {
  return std::format("/proc/{}/fd/{}", getpid(), folder_.Get());
}

void DelayProxy::Accept() {
  std::list<std::jthread> connections;
  for (int near = 0; (near = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    connections.emplace_back([this, near] {
      const int far = OpenSocket(target_, connect);
      {
        const std::jthread answers(Carry, far, near, one_way_);
        Carry(near, far, one_way_);
      }
      for (const int each : {near, far}) close(each);
    });
  }
}

}  // namespace swarmflow::bench
