#pragma once

#include "server/cluster/pipe.h"
#include "server/engine.h"
#include "tests/simulation/world.h"

namespace swarmflow::simulation {

// The network between all processes, with its faults. A server's address is its name.
class Wires {
 public:
  using Serve = std::function<void(server::Engine&, Reply<pb::RelayedAnswer>)>;
  using Selection = std::function<bool(const std::string& from, const std::string& to)>;

  explicit Wires(World& world) : world_(world) {}

  // Without an engine, the server refuses whatever reaches it.
  void Listen(Process& process, server::Engine* engine) { ports_[process.Name()] = {&process, engine}; }
  const std::string& AnyServer();

  // `serve` may run never, twice, or after the caller has been told kUnavailable.
  void Call(Process& from, const std::string& to, const Serve& serve, Reply<pb::RelayedAnswer> reply);

  // `accept` gets the engine and the far end, once the stream has reached the server.
  template <class Out, class In, class Accept>
  std::shared_ptr<Link<Out>> Open(Process& from, const std::string& to, Receiver<In> receiver, Accept accept);

  // Ends calls and streams, and loses what is in flight on them.
  void Cut(const Selection& selected);
  // These choose an open stream, if there is one. Either end may be slow to notice a break.
  void BreakStream();
  void StallStream();

 private:
  struct Port {
    Process* process = nullptr;
    server::Engine* engine = nullptr;
  };
  // A call or a stream. Its arrays are indexed by end: the caller's, then the server's.
  struct Connection {
    std::array<Process*, 2> ends;
    bool is_stream = false;
    bool broken = false;
    std::array<TimePoint, 2> last_arrival;
    std::array<Callback<>, 2> on_break;
  };
  using Shared = std::shared_ptr<Connection>;

  static Error Unreachable() { return {Code::kUnavailable, "the server cannot be reached"}; }
  Shared Connect(Process& from, const Port& to, bool is_stream);
  void Carry(const Shared& connection, int end, Callback<> delivery);
  void Break(const Shared& connection, int most_millis_unnoticed);
  Shared AnyStream();

  World& world_;
  std::map<std::string, Port> ports_;
  std::vector<std::weak_ptr<Connection>> connections_;
};

template <class Out, class In, class Accept>
std::shared_ptr<Link<Out>> Wires::Open(Process& from, const std::string& to, Receiver<In> receiver,
                                       Accept accept) {
  const Port& port = ports_.at(to);
  const Shared stream = Connect(from, port, /*is_stream=*/true);
  const auto towards = [&](int end) {
    return [this, stream, end](Callback<> delivery) { Carry(stream, end, std::move(delivery)); };
  };
  const auto breaker = [](const auto& end) {
    return [weak = std::weak_ptr(end)] {
      if (const auto alive = weak.lock()) alive->Break(Unreachable());
    };
  };
  const auto near =
      server::PipeEnd<Out, In>::Open(towards(1), towards(0), std::move(receiver), [&](const auto& far) {
        stream->on_break[1] = breaker(far);
        const auto listener = std::make_shared<Receiver<Out>>();
        Carry(stream, 1, [&port, far, listener, accept] {
          if (port.engine != nullptr) {
            *listener = accept(*port.engine, far);
          } else {
            far->Close(Unreachable());
          }
        });
        return Receiver<Out>{
            .on_message = [listener](Out message) { listener->on_message(std::move(message)); },
            .on_end =
                [listener](const Error& reason) {
                  if (listener->on_end) listener->on_end(reason);
                }};
      });
  stream->on_break[0] = breaker(near);
  return near;
}

}  // namespace swarmflow::simulation
