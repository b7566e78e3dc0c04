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
#include <cstring>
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
// which not every kernel has. A frame that would wait over 100 ms for its turn is dropped. As a network card
// or a veth device does, it takes several TCP segments as one frame, because copying each would take the
// workers' processor time.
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
    request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    if (ioctl(tap.Get(), TUNSETIFF, &request) != 0 ||
        ioctl(tap.Get(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) != 0)
      throw std::system_error(errno, std::generic_category(), name);
    return tap;
  }

  // What the kernel puts before each frame: virtio_net_hdr, whose header is not valid C++.
  struct Offload {
    std::uint8_t flags;
    std::uint8_t type;
    std::uint16_t header_bytes;
    std::uint16_t segment_bytes;  // 0, unless the frame stands for several.
    std::uint16_t checksum_start;
    std::uint16_t checksum_offset;
  };

  // Each segment has headers of its own there.
  static std::size_t BytesOnLine(std::string_view frame) {
    Offload offload{};
    std::memcpy(&offload, frame.data(), sizeof offload);
    frame.remove_prefix(sizeof offload);
    if (offload.segment_bytes == 0) return frame.size();
    const std::size_t headers =
        offload.checksum_start + (4 * (static_cast<unsigned char>(frame[offload.checksum_start + 12]) >> 4));
    return frame.size() + (headers * ((frame.size() - headers - 1) / offload.segment_bytes));
  }

  // IPv4 and TCP, with SYN and without ACK.
  static bool OpensConnection(std::string_view frame) {
    if (frame.size() < 54 || frame.compare(12, 2, "\x08\x00", 2) != 0 || frame[23] != IPPROTO_TCP)
      return false;
    const std::size_t flags = 14 + (4 * (frame[14] & 15)) + 13;
    return flags < frame.size() && (frame[flags] & 0x12) == 0x02;
  }

  void Carry(const Descriptor& from, const Descriptor& to, const std::stop_token& stop) {
    using namespace std::chrono_literals;
    std::deque<std::pair<Clock::time_point, std::string>> on_the_way;
    Clock::time_point line_free;
    for (std::array<char, 1 << 17> buffer{}; !stop.stop_requested();) {
      // While the line is busy it wakes every few milliseconds, and not for each frame.
      const bool busy = on_the_way.size() > 8;
      const Clock::duration wait = on_the_way.empty() ? 50ms
                                   : busy             ? 4ms
                                                      : on_the_way.front().first - Clock::now();
      pollfd readable{from.Get(), POLLIN};
      poll(&readable, busy ? 0 : 1,
           static_cast<int>(std::max(std::chrono::ceil<std::chrono::milliseconds>(wait), 0ms).count()));
      const Clock::time_point now = Clock::now();
      for (ssize_t size = 0; (size = read(from.Get(), buffer.data(), buffer.size())) > 0;) {
        std::string frame(buffer.data(), size);
        if (&from == &outer_ && !shape_.accepts_connections &&
            OpensConnection(std::string_view(frame).substr(sizeof(Offload)))) {
          ++refused_;
        } else if (line_free < now + 100ms) {
          line_free = std::max(line_free, now) +
                      std::chrono::nanoseconds(std::llround(8000 * static_cast<double>(BytesOnLine(frame)) /
                                                            shape_.megabits_per_second));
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
