#include "history/postgres/database_thread.h"

#include <absl/strings/ascii.h>

#include <pqxx/pqxx>

namespace swarmflow::history {
namespace {

// Every statement has an index to use, and a plan made while a table was small must still use it.
// A role's timeouts would make one slow count, or an idle minute, cost the server its shards.
// An operator's stronger synchronous_commit is kept.
constexpr const char* kSessionSettings = R"sql(
  SET client_encoding = 'UTF8';
  SET client_min_messages = warning;
  SET default_transaction_isolation = 'read committed';
  SET enable_seqscan = off;
  SET idle_in_transaction_session_timeout = '10s';
  SET jit = off;
  SET plan_cache_mode = force_generic_plan;
  SELECT set_config(name, '0', false) FROM pg_settings
    WHERE name IN ('statement_timeout', 'lock_timeout', 'idle_session_timeout', 'transaction_timeout');
  SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off')sql";

std::unique_ptr<pqxx::connection> Connect(const std::string& url) {
  try {
    std::vector<std::pair<const char*, const char*>> defaults = {{"connect_timeout", "5"},
                                                                 {"keepalives_idle", "5"},
                                                                 {"keepalives_interval", "2"},
                                                                 {"keepalives_count", "3"},
                                                                 {"tcp_user_timeout", "10000"},
                                                                 {"fallback_application_name", "swarmflow"},
                                                                 {"target_session_attrs", "read-write"}};
    std::erase_if(defaults, [&](const auto& setting) { return url.contains(setting.first); });
    return std::make_unique<pqxx::connection>(url, defaults);
  } catch (const pqxx::broken_connection& error) {
    const std::string_view message = error.what();
    // libpq's errors have no type here. Only those about the URL quote from it, and it may hold a password.
    const bool quotes_url = !message.starts_with("connection to server") && !message.starts_with("could not");
    throw std::runtime_error(
        quotes_url ? "the database URL is not valid; write postgresql://USER@HOST:PORT/DATABASE"
                   : std::string(absl::StripAsciiWhitespace(message.substr(0, message.find('\n')))));
  }
}

}  // namespace

Connection::Connection(const std::string& url) : connection_(Connect(url)) {
  pqxx::nontransaction(*connection_).exec(kSessionSettings);
}

Connection::Connection(Connection&&) noexcept = default;
Connection::~Connection() = default;

pqxx::result Connection::Execute(const std::string& sql, const pqxx::params& parameters) {
  auto found = prepared_.find(sql);
  if (found == prepared_.end()) {
    const std::string name = "s" + std::to_string(prepared_.size());
    connection_->prepare(name, sql);
    found = prepared_.emplace(sql, name).first;
  }
  return pqxx::nontransaction(*connection_).exec(pqxx::prepped(found->second), parameters);
}

Connection ConnectOrExplain(const std::string& url) {
  try {
    return Connection(url);
  } catch (const std::exception& error) {
    throw std::runtime_error(
        std::format("cannot use the database: {}; check --db, and that PostgreSQL is running", error.what()));
  }
}

DatabaseThread::DatabaseThread(ThreadedLoop& loop, const std::string& url,
                               std::function<void(std::string)> on_failure)
    : loop_(loop), connection_(url), on_failure_(std::move(on_failure)), thread_([this] { Run(); }) {}

DatabaseThread::~DatabaseThread() { Close(); }

void DatabaseThread::Submit(Job job) {
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  wake_.notify_one();
}

void DatabaseThread::Close() {
  std::deque<Job> dropped;  // Destroyed without the lock, since the replies in them run code.
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  dropped.swap(jobs_);
  wake_.notify_one();
}

void DatabaseThread::Run() {
  for (bool failed = false; !failed;) {
    Job job;
    {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [this] { return closed_ || !jobs_.empty(); });
      if (closed_) return;
      job = std::move(jobs_.front());
      jobs_.pop_front();
    }
    Callback<> next;
    try {
      next = job(connection_);
    } catch (const std::exception& error) {
      failed = true;
      next = [this, message = std::string(absl::StripAsciiWhitespace(error.what()))] {
        on_failure_(message);
      };
    }
    loop_.Turn([&] {
      if (!closed_) next();
      // These may hold replies, which belong to turns.
      next = nullptr;
      job = nullptr;
    });
  }
}

}  // namespace swarmflow::history
