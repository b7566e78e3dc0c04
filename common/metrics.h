#pragma once

// A process's metrics, which `--metrics` serves. Define each once, as a constant. Safe on any thread.
// Label values must come from a bounded set.

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace prometheus {
class Registry;
class Counter;
class Gauge;
class Histogram;
template <class T>
class Family;
}  // namespace prometheus

namespace swarmflow {

using Labels = std::map<std::string, std::string>;

const std::shared_ptr<prometheus::Registry>& MetricsRegistry();

class Counter {
 public:
  // The series in `known` are shown from the start, as 0, so that a rate sees their first count.
  Counter(const std::string& name, const std::string& help, const std::vector<Labels>& known = {});
  void Add(const Labels& labels = {}, double amount = 1) const;

 private:
  prometheus::Family<prometheus::Counter>& family_;
};

class Gauge {
 public:
  Gauge(const std::string& name, const std::string& help);
  // Replaces every series, so those that are left out disappear.
  void Show(const std::map<Labels, double>& series) const;
  void Set(double value) const { Show({{Labels(), value}}); }

 private:
  prometheus::Family<prometheus::Gauge>& family_;
  mutable std::mutex mutex_;
  mutable std::set<Labels> shown_;
};

class Histogram {
 public:
  Histogram(const std::string& name, const std::string& help, std::vector<double> bounds);
  void Observe(const Labels& labels, double value) const;

  static std::vector<double> Seconds() {
    return {0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10};
  }

 private:
  prometheus::Family<prometheus::Histogram>& family_;
  std::vector<double> bounds_;
};

class Stopwatch {
 public:
  [[nodiscard]] double Seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace swarmflow
