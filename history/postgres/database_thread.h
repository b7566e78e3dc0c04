#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>

#include "common/loop/threaded_loop.h"

namespace pqxx {
// NOLINTBEGIN(readability-identifier-naming)
class connection;
class params;
class result;
// NOLINTEND(readability-identifier-naming)
}  // namespace pqxx

namespace swarmflow::history {

// One connection to PostgreSQL, for one thread at a time. Its methods throw on any failure.
class Connection {
 public:
  // The error names the cause, and never a password in `url`.
  explicit Connection(const std::string& url);
  Connection(Connection&&) noexcept;
  ~Connection();

  // Runs one statement as its own transaction, preparing it on first use.
  pqxx::result Execute(const std::string& sql, const pqxx::params& parameters);

  pqxx::connection& Raw() { return *connection_; }

 private:
  std::unique_ptr<pqxx::connection> connection_;
  std::unordered_map<std::string, std::string> prepared_;  // SQL to statement name.
};

// Opens a program's first connection. On failure, the error also says what to check.
Connection ConnectOrExplain(const std::string& url);

// A connection with a thread of its own, which runs jobs in order and hands each one's result back to
// the loop. After a job has thrown, it runs no other.
class DatabaseThread {
 public:
  // A job runs on the database thread, and returns a callback to run in a turn of the loop.
  using Job = std::move_only_function<Callback<>(Connection&)>;

  // `on_failure` runs in a turn, at most once.
  DatabaseThread(ThreadedLoop& loop, const std::string& url, std::function<void(std::string)> on_failure);

  // Waits for the running job, so it must not be called within a turn. Call Close first if any job
  // has been submitted.
  ~DatabaseThread();

  void Submit(Job job);

  // From now on nothing is started or called back, and the jobs that wait are dropped. Call it within a turn.
  void Close();

 private:
  void Run();

  ThreadedLoop& loop_;
  Connection connection_;
  std::function<void(std::string)> on_failure_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> jobs_;
  std::atomic<bool> closed_ = false;
  std::jthread thread_;
};

// Runs `read` on the database thread, and gives its value to `done` in a turn of the loop.
template <class T, class Read>
void Fetch(DatabaseThread& thread, Callback<T> done, Read read) {
  thread.Submit(
      [done = std::move(done), read = std::move(read)](Connection& connection) mutable -> Callback<> {
        return [value = read(connection), done = std::move(done)] mutable { done(std::move(value)); };
      });
}

}  // namespace swarmflow::history
