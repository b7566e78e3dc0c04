#include "common/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

namespace swarmflow {

const std::shared_ptr<prometheus::Registry>& MetricsRegistry() {
  // Never destroyed: other threads may count while the process exits.
  static const auto* const registry = new std::shared_ptr(std::make_shared<prometheus::Registry>());
  return *registry;
}

Counter::Counter(const std::string& name, const std::string& help, const std::vector<Labels>& known)
    : family_(prometheus::BuildCounter().Name(name).Help(help).Register(*MetricsRegistry())) {
  for (const Labels& labels : known) family_.Add(labels);
}

void Counter::Add(const Labels& labels, double amount) const { family_.Add(labels).Increment(amount); }

Gauge::Gauge(const std::string& name, const std::string& help)
    : family_(prometheus::BuildGauge().Name(name).Help(help).Register(*MetricsRegistry())) {}

void Gauge::Show(const std::map<Labels, double>& series) const {
  const std::scoped_lock lock(mutex_);
  for (const Labels& old : std::exchange(shown_, {})) {
    if (!series.contains(old)) family_.Remove(&family_.Add(old));
  }
  for (const auto& [labels, value] : series) {
    family_.Add(labels).Set(value);
    shown_.insert(labels);
  }
}

Histogram::Histogram(const std::string& name, const std::string& help, std::vector<double> bounds)
    : family_(prometheus::BuildHistogram().Name(name).Help(help).Register(*MetricsRegistry())),
      bounds_(std::move(bounds)) {}

void Histogram::Observe(const Labels& labels, double value) const {
  // Finding a series in its family takes a lock, and builds a histogram only to drop it.
  thread_local std::map<const Histogram*, std::map<Labels, prometheus::Histogram*>> known;
  prometheus::Histogram*& series = known[this][labels];
  if (series == nullptr) series = &family_.Add(labels, bounds_);
  series->Observe(value);
}

}  // namespace swarmflow
