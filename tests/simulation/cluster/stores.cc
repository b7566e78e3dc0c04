#include "tests/simulation/cluster/stores.h"

namespace swarmflow::simulation {

void Lane::Submit(Write write, Callback<> done) {
  if (!open_) return;
  jobs_.emplace_back(std::move(write), std::move(done));
  if (jobs_.size() == 1) SendFirst();
}

history::MemoryStore::Executor Lane::Reader() {
  return [this](Callback<> read) { Submit(nullptr, std::move(read)); };
}

void Lane::Close() {
  open_.reset();
  jobs_.clear();
}

void Lane::SendFirst() {
  const auto answer = [&process = process_, weak = std::weak_ptr(open_)](Duration delay, bool succeeded) {
    process.After(delay, [weak, succeeded] {
      if (const auto lane = weak.lock()) (*lane)->OnAnswer(succeeded);
    });
  };
  Write write = std::move(jobs_.front().write);
  if (!write) {
    answer(world_.Millis(0, 3), true);
  } else if (world_.Strikes(kCommitLost, 400)) {
    answer(world_.Millis(1, 50), false);
  } else if (world_.Strikes(kCommitUnconfirmed, 400)) {
    write();
    answer(world_.Millis(1, 50), false);
  } else if (world_.Strikes(kCommitLate, 400)) {
    world_.After(world_.Millis(10, 1000), std::move(write));
    answer(world_.Millis(1, 50), false);
  } else {
    const Duration there = world_.Strikes(kCommitSlow, 60) ? world_.Millis(50, 800) : world_.Millis(1, 8);
    world_.After(there, [write = std::move(write), answer, back = world_.Millis(0, 3)] mutable {
      answer(back, write());
    });
  }
}

void Lane::OnAnswer(bool succeeded) {
  if (!succeeded) {
    const std::function<void()> tell = on_failure_;
    tell();
    return;
  }
  jobs_.front().done();
  jobs_.pop_front();
  if (!jobs_.empty()) SendFirst();
}

void FencedStore::Commit(history::Batch batch, Callback<> done) {
  lane_.Submit([&database = database_, lease = held_,
                batch = std::move(batch)] { return database.Commit(lease, batch); },
               std::move(done));
}

void FencedStore::Load(history::RunFilter filter, Callback<history::Loaded> done) {
  MemoryStore::Load(filter, [this, key = filter.key, done = std::move(done)](history::Loaded loaded) mutable {
    database_.NoteLoad(held_, key);
    if (loaded.run && !loaded_.insert(loaded.run->run_id).second) world_.Count(kRunReloaded);
    done(std::move(loaded));
  });
}

void FencedStore::FindRequest(history::RequestKey key, Callback<std::optional<pb::Answer>> done) {
  MemoryStore::FindRequest(std::move(key),
                           [this, done = std::move(done)](std::optional<pb::Answer> answer) mutable {
                             if (!database_.FindsRequests()) answer.reset();
                             done(std::move(answer));
                           });
}

matching::Stored FencedSessions::ReadAll() const {
  matching::Stored ours;
  for (const auto& [id, registration] : database_.sessions) {
    if (lease_.Holds(registration.namespace_(), registration.task_queue()))
      ours.sessions.push_back(registration);
  }
  for (const auto& [queue, settings] : database_.queue_settings) {
    if (lease_.Holds(queue.space, queue.name)) ours.settings.push_back(settings);
  }
  return ours;
}

void FencedSessions::SaveSettings(pb::TaskQueueSettings settings, Callback<> done) {
  lane_.Submit(
      [&database = database_, lease = lease_, settings = std::move(settings)] {
        if (!database.Admits(lease)) return false;
        database.queue_settings[{settings.namespace_(), settings.task_queue()}] = settings;
        return true;
      },
      std::move(done));
}

void FencedSessions::Save(pb::Registration registration, Callback<> done) {
  lane_.Submit(
      [&database = database_, lease = lease_, registration = std::move(registration)] {
        if (!database.Admits(lease)) return false;
        database.sessions.try_emplace(registration.session(), registration);
        return true;
      },
      std::move(done));
}

void FencedSessions::Delete(SessionId session) {
  lane_.Submit(
      [&database = database_, lease = lease_, session] {
        if (!database.Admits(lease)) return false;
        database.sessions.erase(session);
        return true;
      },
      [] {});
}

}  // namespace swarmflow::simulation
