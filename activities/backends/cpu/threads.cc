#include "activities/backends/cpu/threads.h"

#include <xmmintrin.h>
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace swarmflow::cpu {
namespace {

// MXCSR: round to nearest, mask every exception, and take subnormal operands and results as zero. They are
// slow on some processors.
constexpr unsigned kControlWord = 0x9fc0;

thread_local int nesting = 0;
thread_local double borrowed_seconds = 0;

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Job {
  const std::function<void(std::int64_t)>& part;
  const std::int64_t parts;
  std::atomic<std::int64_t> next = 0;
  // The pool's mutex guards the rest.
  int helpers = 0;
  double helper_seconds = 0;
  std::exception_ptr error;

  std::exception_ptr WorkWhile(const auto& goes_on) {
    try {
      for (std::int64_t index = 0; goes_on() && (index = next++) < parts;) part(index);
      return nullptr;
    } catch (...) {
      next = parts;
      return std::current_exception();
    }
  }
};

class Pool {
 public:
  // It is never destroyed, because threads may still compute when the process exits.
  static Pool& Get() {
    static Pool& pool = *new Pool;
    return pool;
  }

  void SetCores(int cores) {
    const std::scoped_lock lock(mutex_);
    for (cores_ = cores; threads_ < cores - 1; ++threads_) std::thread([this] { Help(); }).detach();
  }

  [[nodiscard]] bool HasHelpers() const { return cores_ > 1; }
  [[nodiscard]] int SpareCores() const { return std::max(cores_ - busy_, 0); }
  void TakeCore() { ++busy_; }

  void LeaveCore() {
    const std::scoped_lock lock(mutex_);
    --busy_;
    if (OpenJob() != nullptr) work_.notify_one();
  }

  void Run(Job& job) {
    std::unique_lock lock(mutex_);
    jobs_.push_back(&job);
    for (std::int64_t wanted = std::min<std::int64_t>(SpareCores(), job.parts - 1); wanted > 0; --wanted)
      work_.notify_one();
    lock.unlock();
    const std::exception_ptr error = job.WorkWhile([] { return true; });
    lock.lock();
    std::erase(jobs_, &job);
    if (job.helpers > 0) {
      const double began = Now();
      helped_.wait(lock, [&] { return job.helpers == 0; });
      borrowed_seconds -= Now() - began;
    }
    borrowed_seconds += job.helper_seconds;
    if (error || job.error) std::rethrow_exception(error ? error : job.error);
  }

 private:
  Job* OpenJob() {
    const auto open = std::ranges::find_if(jobs_, [](const Job* job) { return job->next < job->parts; });
    return open == jobs_.end() || SpareCores() == 0 ? nullptr : *open;
  }

  void Help() {
    _mm_setcsr(kControlWord);
    nesting = 1;
    std::unique_lock lock(mutex_);
    for (Job* job = nullptr;;) {
      work_.wait(lock, [&] { return (job = OpenJob()) != nullptr; });
      ++busy_;
      ++job->helpers;
      lock.unlock();
      const double began = Now();
      const std::exception_ptr error = job->WorkWhile([this] { return busy_ <= cores_; });
      lock.lock();
      --busy_;
      job->helper_seconds += Now() - began;
      if (error) job->error = error;
      if (--job->helpers == 0) helped_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable helped_;
  std::vector<Job*> jobs_;
  int threads_ = 0;
  std::atomic<int> cores_ = 1;
  std::atomic<int> busy_ = 0;
};

}  // namespace

void SetCores(int cores) { Pool::Get().SetCores(cores); }

int SpareCores() { return Pool::Get().SpareCores(); }

Computing::Computing() : control_word_(_mm_getcsr()), borrowed_before_(borrowed_seconds) {
  if (nesting++ > 0) return;
  _mm_setcsr(kControlWord);
  Pool::Get().TakeCore();
}

Computing::~Computing() {
  if (--nesting > 0) return;
  Pool::Get().LeaveCore();
  _mm_setcsr(control_word_);
}

double Computing::BorrowedSeconds() const { return borrowed_seconds - borrowed_before_; }

void WhileIdle(const std::function<void()>& wait) {
  const Computing computing;
  const double began = Now();
  Pool::Get().LeaveCore();
  wait();
  Pool::Get().TakeCore();
  borrowed_seconds -= Now() - began;
}

void ParallelFor(std::int64_t parts, const std::function<void(std::int64_t)>& part) {
  const Computing computing;
  if (parts > 1 && Pool::Get().HasHelpers()) {
    Job job{part, parts};
    Pool::Get().Run(job);
    return;
  }
  for (std::int64_t index = 0; index < parts; ++index) part(index);
}

}  // namespace swarmflow::cpu
