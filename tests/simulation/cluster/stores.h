#pragma once

// A server's ways to the database. They fail, and are fenced, as those for PostgreSQL are.

#include "tests/simulation/cluster/database.h"

namespace swarmflow::simulation {

// One connection, which does one job at a time. After a failure it tells its owner, and does no more.
class Lane {
 public:
  // Runs in the database, whatever has become of the server. False if the fence refused it.
  using Write = std::move_only_function<bool()>;

  // `on_failure` runs in a turn of its own, and may destroy the lane.
  Lane(World& world, Process& process, std::function<void()> on_failure)
      : world_(world), process_(process), on_failure_(std::move(on_failure)) {}

  // `write` is null for a read, which `done` then makes.
  void Submit(Write write, Callback<> done);
  history::MemoryStore::Executor Reader();
  // Calls nothing back after this. A write that is on its way may still land.
  void Close();

 private:
  struct Job {
    Write write;
    Callback<> done;
  };

  void SendFirst();
  void OnAnswer(bool succeeded);

  World& world_;
  Process& process_;
  const std::function<void()> on_failure_;
  std::deque<Job> jobs_;                                         // The first is on its way.
  std::shared_ptr<Lane*> open_ = std::make_shared<Lane*>(this);  // Null once closed.
};

class FencedStore final : public history::MemoryStore {
 public:
  FencedStore(World& world, Database& database, Lane& lane, const ShardLease& lease)
      : MemoryStore(database.history, lane.Reader(), lease),
        world_(world),
        database_(database),
        lane_(lane),
        held_(lease) {}

  void Commit(history::Batch batch, Callback<> done) override;
  void Load(history::RunFilter filter, Callback<history::Loaded> done) override;
  void FindRequest(history::RequestKey key, Callback<std::optional<pb::Answer>> done) override;

 private:
  World& world_;
  Database& database_;
  Lane& lane_;
  const ShardLease held_;
  std::set<std::string> loaded_;  // Run ids.
};

class FencedSessions final : public matching::SessionStore {
 public:
  FencedSessions(Database& database, Lane& lane, ShardLease lease)
      : database_(database), lane_(lane), lease_(std::move(lease)) {}

  [[nodiscard]] matching::Stored ReadAll() const;
  void Save(pb::Registration registration, Callback<> done) override;
  void Delete(SessionId session) override;
  void SaveSettings(pb::TaskQueueSettings settings, Callback<> done) override;

 private:
  Database& database_;
  Lane& lane_;
  const ShardLease lease_;
};

}  // namespace swarmflow::simulation
