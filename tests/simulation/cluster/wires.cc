#include "tests/simulation/cluster/wires.h"

namespace swarmflow::simulation {

const std::string& Wires::AnyServer() {
  return std::next(ports_.begin(), world_.Between(0, static_cast<int>(ports_.size()) - 1))->first;
}

Wires::Shared Wires::Connect(Process& from, const Port& to, bool is_stream) {
  std::erase_if(connections_, [](const auto& connection) { return connection.expired(); });
  Shared connection = std::make_shared<Connection>(std::array{&from, to.process}, is_stream);
  connections_.push_back(connection);
  return connection;
}

void Wires::Carry(const Shared& connection, int end, Callback<> delivery) {
  TimePoint& arrival = connection->last_arrival[end];
  arrival = std::max(arrival, world_.Now() + world_.Millis(0, 3));
  world_.Clock().At(arrival, [connection, end, delivery = std::move(delivery)] mutable {
    if (!connection->broken) connection->ends[end]->After({}, std::move(delivery));
  });
}

void Wires::Call(Process& from, const std::string& to, const Serve& serve, Reply<pb::RelayedAnswer> reply) {
  const Port& port = ports_.at(to);
  const Shared call = Connect(from, port, /*is_stream=*/false);
  const auto finish = [waiting = std::make_shared<std::optional<Reply<pb::RelayedAnswer>>>(std::move(reply))](
                          Result<pb::RelayedAnswer> answer) {
    if (auto caller = std::exchange(*waiting, std::nullopt)) (*caller)(std::move(answer));
  };
  call->on_break[0] = [finish] { finish(std::unexpected(Unreachable())); };

  // A copy that is under way arrives even if the caller has given up.
  const auto send = [&](Duration delay) {
    port.process->After(delay, [this, &port, call, serve, finish] {
      Reply<pb::RelayedAnswer> back([this, call, finish](Result<pb::RelayedAnswer> answer) {
        if (world_.Strikes(kAnswerLost, 12)) Break(call, 500);
        Carry(call, 0, [finish, answer = std::move(answer)] { finish(answer); });
      });
      if (port.engine != nullptr) serve(*port.engine, std::move(back));
    });
  };
  if (world_.Strikes(kCallLost, 20)) {
    Break(call, 500);
  } else if (world_.Strikes(kCallLate, 20)) {
    send(world_.Millis(100, 4000));
    Break(call, 500);
  } else {
    send(world_.Millis(0, 3));
    if (world_.Strikes(kCallRepeated, 12)) send(world_.Millis(0, world_.OneIn(2) ? 10 : 3000));
  }
}

void Wires::Break(const Shared& connection, int most_millis_unnoticed) {
  if (std::exchange(connection->broken, true)) return;
  for (const int end : {0, 1}) {
    if (!connection->on_break[end]) continue;
    connection->ends[end]->After(world_.Millis(0, most_millis_unnoticed),
                                 std::exchange(connection->on_break[end], nullptr));
  }
}

void Wires::Cut(const Selection& selected) {
  for (const std::weak_ptr<Connection>& weak : connections_) {
    const Shared connection = weak.lock();
    if (connection && selected(connection->ends[0]->Name(), connection->ends[1]->Name()))
      Break(connection, 5);
  }
}

Wires::Shared Wires::AnyStream() {
  std::vector<Shared> open;
  for (const std::weak_ptr<Connection>& weak : connections_) {
    if (Shared connection = weak.lock(); connection && connection->is_stream && !connection->broken)
      open.push_back(std::move(connection));
  }
  return open.empty() ? nullptr : world_.Pick(open);
}

void Wires::BreakStream() {
  const Shared stream = AnyStream();
  if (stream && world_.Strikes(kStreamBreak)) Break(stream, world_.OneIn(2) ? 10 : 1500);
}

void Wires::StallStream() {
  const Shared stream = AnyStream();
  if (!stream || !world_.Strikes(kStreamStall)) return;
  TimePoint& arrival = world_.Pick(stream->last_arrival);
  arrival = std::max(arrival, world_.Now() + world_.Millis(50, 2500));
}

}  // namespace swarmflow::simulation
