#include "worker_sdk/worker/local_attempts.h"

#include "common/contracts/limits.h"

namespace swarmflow::internal {
namespace {

class LocalAttempts final : public AttemptOwner {
 public:
  LocalAttempts(std::shared_ptr<HeldTasks> tasks, pb::Report report, const std::vector<LocalTask>& local)
      : tasks_(std::move(tasks)), report_(std::move(report)), bytes_(report_.ByteSizeLong()) {
    for (const LocalTask& each : local) open_.try_emplace(each.task.token().seq());
  }

  std::stop_token StopToken(std::uint32_t seq) {
    const std::scoped_lock lock(mutex_);
    return open_.at(seq).stop.get_token();
  }

  bool Begin(const pb::TaskToken& token) override {
    const std::scoped_lock lock(mutex_);
    const auto found = open_.find(token.seq());
    if (found != open_.end()) found->second.begun = true;
    return found != open_.end();
  }

  void Heartbeat(const pb::TaskToken& token, std::optional<pb::Payload> details) override {
    const std::scoped_lock lock(mutex_);
    if (const auto found = open_.find(token.seq()); found != open_.end() && details)
      found->second.details = std::move(details);
  }

  void Report(pb::Report report) override { End(std::move(report)); }
  [[nodiscard]] bool Stopping() const override { return tasks_->Stopping(); }

  void TimeOut(const pb::TaskToken& token, Duration limit) {
    pb::Report report;
    *report.mutable_token() = token;
    *report.mutable_failure() =
        MakeFailure(pb::Failure::TIMEOUT, "StartToClose",
                    std::format("its local attempt had not ended after {}", FormatDuration(limit)));
    End(std::move(report)).request_stop();
  }

 private:
  struct Open {
    std::stop_source stop;
    std::optional<pb::Payload> details;
    bool begun = false;
  };

  std::stop_source End(pb::Report report) {
    std::unique_lock lock(mutex_);
    const auto ended = open_.extract(report.token().seq());
    if (!ended) return std::stop_source(std::nostopstate);
    const Open& attempt = ended.mapped();
    if (!report.has_result() && attempt.details) *report.mutable_heartbeat_details() = *attempt.details;
    bytes_ += report.ByteSizeLong();
    if (attempt.begun && bytes_ <= kMaxTaskResultBytes)
      *report_.mutable_workflow()->add_local_attempts() = std::move(report);
    const bool was_last = open_.empty();
    lock.unlock();
    if (was_last) tasks_->Report(std::move(report_));
    return attempt.stop;
  }

  const std::shared_ptr<HeldTasks> tasks_;
  std::mutex mutex_;
  pb::Report report_;
  std::size_t bytes_;
  std::map<std::uint32_t, Open> open_;  // By the activity's number.
};

}  // namespace

void ReportWithLocalAttempts(DoneTask done, const Functions& functions,
                             const std::shared_ptr<HeldTasks>& tasks, const LocalExecutor& executor) {
  std::erase_if(done.local, [&](const LocalTask& each) {
    return !functions.activities.contains(each.task.activity().activity_type());
  });
  if (done.local.empty()) {
    tasks->Report(std::move(done.report), std::move(done.on_accepted));
    return;
  }
  const auto attempts = std::make_shared<LocalAttempts>(tasks, std::move(done.report), done.local);
  for (auto& [task, limit] : done.local) {
    std::stop_token stop = attempts->StopToken(task.token().seq());
    executor.after(limit, [weak = std::weak_ptr(attempts), token = task.token(), limit] {
      if (const auto same = weak.lock()) same->TimeOut(token, limit);
    });
    const ActivityFunction& function = functions.activities.find(task.activity().activity_type())->second;
    executor.run(function, std::make_shared<Attempt>(attempts, std::move(task), std::move(stop)));
  }
}

}  // namespace swarmflow::internal
