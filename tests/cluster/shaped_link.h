#pragma once

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <atomic>
#include <cmath>
#include <deque>
#include <thread>
#include "common/files.h"

namespace swarmflow::test {

struct LinkShape {
  double megabits_per_second = 100;
  std::chrono::microseconds round_trip{};
  bool accepts_connections = true;
};

// Carries Ethernet frames between two new TAP devices as a long, slow line would. It stands in for netem,
// which not every kernel has. A frame that would wait over 100 ms for its turn is dropped.
class ShapedLink {
 public:
  ShapedLink(const std::string& inner, const std::string& outer, LinkShape shape)
      : shape_(shape),
        inner_(MakeTap(inner)),
        outer_(MakeTap(outer)),
        outward_([this](const std::stop_token& stop) { Carry(inner_, outer_, stop); }),
        inward_([this](const std::stop_token& stop) { Carry(outer_, inner_, stop); }) {}

  // How many attempts to open a TCP connection from outside it has dropped.
  [[nodiscard]] int RefusedConnections() const { return refused_; }

 private:
  using Clock = std::chrono::steady_clock;

  static Descriptor MakeTap(const std::string& name) {
    Descriptor tap("/dev/net/tun", O_RDWR | O_NONBLOCK);
    ifreq request{};
    request.ifr_flags = IFF_TAP | IFF_NO_PI;
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    if (ioctl(tap.Get(), TUNSETIFF, &request) != 0)
      throw std::system_error(errno, std::generic_category(), name);
    return tap;
  }

  // IPv4 and TCP, with SYN and without ACK.
  static bool OpensConnection(const std::string& frame) {
    if (frame.size() < 54 || frame.compare(12, 2, "\x08\x00", 2) != 0 || frame[23] != IPPROTO_TCP)
      return false;
    const std::size_t flags = 14 + (4 * (frame[14] & 15)) + 13;
    return flags < frame.size() && (frame[flags] & 0x12) == 0x02;
  }

  void Carry(const Descriptor& from, const Descriptor& to, const std::stop_token& stop) {
    using namespace std::chrono_literals;
    std::deque<std::pair<Clock::time_point, std::string>> on_the_way;
    Clock::time_point line_free;
    for (std::array<char, 2048> buffer{}; !stop.stop_requested();) {
      // While frames are on their way it wakes once in a millisecond, and not for each.
      pollfd readable{from.Get(), POLLIN};
      poll(&readable, on_the_way.empty() ? 1 : 0, on_the_way.empty() ? 50 : 1);
      const Clock::time_point now = Clock::now();
      for (ssize_t size = 0; (size = read(from.Get(), buffer.data(), buffer.size())) > 0;) {
        std::string frame(buffer.data(), size);
        if (&from == &outer_ && !shape_.accepts_connections && OpensConnection(frame)) {
          ++refused_;
        } else if (line_free < now + 100ms) {
          line_free = std::max(line_free, now) +
                      std::chrono::nanoseconds(
                          std::llround(8000 * static_cast<double>(size) / shape_.megabits_per_second));
          on_the_way.emplace_back(line_free + (shape_.round_trip / 2), std::move(frame));
        }
      }
      for (; !on_the_way.empty() && on_the_way.front().first <= Clock::now(); on_the_way.pop_front())
        std::ignore = write(to.Get(), on_the_way.front().second.data(), on_the_way.front().second.size());
    }
  }

  const LinkShape shape_;
  const Descriptor inner_;
  const Descriptor outer_;
  std::atomic<int> refused_ = 0;
  std::jthread outward_;
  std::jthread inward_;
};

}  // namespace swarmflow::test
