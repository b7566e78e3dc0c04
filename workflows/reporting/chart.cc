#include "workflows/reporting/chart.h"

#include "common/repeated.h"
#include "common/text.h"
#include "training_sdk/model_layout.h"
#include "workflows/placement/planner.h"

namespace swarmflow::training {
namespace {

using Points = google::protobuf::RepeatedPtrField<v1::ChartState::Point>;

constexpr int kMaxPoints = 600;
constexpr int kMaxRecoveryMarks = 100;

void DropFrom(Points& points, std::int64_t step) {
  while (!points.empty() && points.rbegin()->step() >= step) points.RemoveLast();
}

v1::ChartState::Point& AddPoint(Points& points, std::int64_t step, double loss) {
  v1::ChartState::Point& point = *points.Add();
  point.set_step(step);
  point.set_loss(static_cast<float>(loss));
  return point;
}

nlohmann::json PairsOf(const Points& points) {
  nlohmann::json pairs = nlohmann::json::array();
  for (const v1::ChartState::Point& point : points) {
    if (std::isfinite(point.loss())) pairs.push_back({point.step(), point.loss()});
  }
  return pairs;
}

// Five digits are enough for a drawing, and keep the JSON short.
void AddPair(nlohmann::json& pairs, std::int64_t step, double value) {
  if (std::isfinite(value)) pairs.push_back({step, std::stod(std::format("{:.5g}", value))});
}

}  // namespace

void Chart::AddStep(std::int64_t step, const StepFigures& figures) {
  Points& points = *state_.mutable_losses();
  EndAt(step - 1);
  const auto skipped = [&](std::int64_t each) { return each % (std::int64_t{1} << state_.thinnings()) != 0; };
  if (skipped(step)) return;
  v1::ChartState::Point& added = AddPoint(points, step, figures.loss);
  added.set_time_ms(ToMillis(figures.time));
  added.set_gradient_norm(static_cast<float>(figures.gradient_norm));
  added.set_learning_rate(static_cast<float>(figures.learning_rate));
  if (points.size() <= kMaxPoints) return;
  state_.set_thinnings(state_.thinnings() + 1);
  erase_if(points, [&](const auto& point) { return skipped(point.step()); });
}

void Chart::AddValidationLoss(std::int64_t step, double loss) {
  Points& points = *state_.mutable_validation_losses();
  DropFrom(points, step);
  AddPoint(points, step, loss);
  if (points.size() <= kMaxPoints) return;
  // The one that leaves the smallest gap goes.
  const auto gap = [&](int index) { return points[index + 1].step() - points[index - 1].step(); };
  points.DeleteSubrange(std::ranges::min(std::views::iota(1, kMaxPoints), {}, gap), 1);
}

void Chart::EndAt(std::int64_t step) {
  DropFrom(*state_.mutable_losses(), step + 1);
  DropFrom(*state_.mutable_validation_losses(), step + 1);
}

std::optional<double> Chart::ValidationLossAt(std::int64_t step) const {
  for (const auto& point : state_.validation_losses() | std::views::reverse) {
    if (point.step() <= step) return point.loss();
  }
  return std::nullopt;
}

void Chart::AddRecovery(std::int64_t step, std::string_view cause) {
  v1::ChartState::Mark& mark = *state_.add_recoveries();
  mark.set_step(step);
  mark.set_cause(Abbreviate(cause, 200));
  KeepLast(*state_.mutable_recoveries(), kMaxRecoveryMarks);
}

void Chart::SetTimeline(std::int64_t step, const v1::Plan& plan, std::vector<v1::StepSummary> summaries) {
  step_ = step;
  plan_ = plan;
  summaries_ = std::move(summaries);
}

nlohmann::json Chart::Timeline(const ModelConfig& model) const {
  constexpr int kMaxStages = 64;  // A query's answer is one payload.
  std::int64_t origin = INT64_MAX;
  for (const v1::StepSummary& summary : summaries_) {
    if (!summary.passes().empty()) origin = std::min(origin, summary.began_time_us());
  }
  if (origin == INT64_MAX) return nullptr;
  nlohmann::json stages = nlohmann::json::array();
  for (auto summary = summaries_.begin(); const v1::StagePlan& stage : StagesOf(plan_)) {
    const auto millis = [&](std::int64_t micros) {
      return (static_cast<double>(summary->began_time_us()) - static_cast<double>(origin) +
              static_cast<double>(micros)) /
             1000;
    };
    nlohmann::json passes = nlohmann::json::array();
    for (const v1::StepSummary::Pass& pass : summary->passes()) {
      passes.push_back({{"microbatch", pass.microbatch()},
                        {"backward", pass.backward()},
                        {"start_ms", millis(pass.start_us())},
                        {"end_ms", millis(pass.end_us())}});
    }
    stages.push_back({{"worker", stage.worker().name()},
                      {"layers", LayerNames(model, static_cast<int>(stage.first_layer()),
                                            static_cast<int>(stage.end_layer()))},
                      {"passes", std::move(passes)}});
    ++summary;
    if (stages.size() == kMaxStages) break;
  }
  return {{"step", step_}, {"stages", std::move(stages)}};
}

bool Chart::TakeCopyIfDue(std::int64_t step, TimePoint now) {
  if (std::abs(step - state_.published_step()) <= state_.published_step() / 16 ||
      now - FromMillis(state_.published_time_ms()) < std::chrono::seconds(10))
    return false;
  state_.set_published_step(step);
  state_.set_published_time_ms(ToMillis(now));
  return true;
}

nlohmann::json Chart::Curves(std::int64_t tokens_per_step) const {
  nlohmann::json norms = nlohmann::json::array();
  nlohmann::json rates = nlohmann::json::array();
  nlohmann::json speeds = nlohmann::json::array();
  for (const v1::ChartState::Point* before = nullptr; const v1::ChartState::Point& point : state_.losses()) {
    if (point.time_ms() == 0) continue;
    AddPair(norms, point.step(), point.gradient_norm());
    AddPair(rates, point.step(), point.learning_rate());
    if (before != nullptr) {
      const auto tokens = static_cast<double>((point.step() - before->step()) * tokens_per_step);
      AddPair(speeds, point.step(), 1000 * tokens / static_cast<double>(point.time_ms() - before->time_ms()));
    }
    before = &point;
  }
  nlohmann::json recoveries = nlohmann::json::array();
  for (const v1::ChartState::Mark& mark : state_.recoveries())
    recoveries.push_back({{"step", mark.step()}, {"cause", mark.cause()}});
  return {
      {"losses", PairsOf(state_.losses())},     {"validation_losses", PairsOf(state_.validation_losses())},
      {"gradient_norms", std::move(norms)},     {"learning_rates", std::move(rates)},
      {"tokens_per_second", std::move(speeds)}, {"recoveries", std::move(recoveries)}};
}

}  // namespace swarmflow::training
