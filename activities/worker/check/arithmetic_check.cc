#include "activities/worker/check/arithmetic_check.h"

#include <cmath>
#include <numeric>
#include <ranges>

#include "activities/storage/digest.h"
#include "activities/worker/check/solo_trainer.h"
#include "training_sdk/config_json.h"

namespace swarmflow::training {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kStepsInEachHalf = 2;
constexpr std::array kPrecisions = {"float32", "bfloat16"};

struct Trial {
  std::vector<double> losses;
  std::vector<double> gradient_norms;  // Of the last step, when an adapter has gradients in both its halves.
  std::vector<std::string> halfway;
  std::string digest;
};

Trial Train(SoloTrainer trainer, int halves, bool at_once) {
  Trial trial;
  for (int step = 1; step <= halves * kStepsInEachHalf; ++step) {
    SoloTrainer::StepResult result = trainer.Step(at_once);
    trial.losses.push_back(result.loss);
    trial.gradient_norms = std::move(result.gradient_norms);
    if (step == kStepsInEachHalf) trial.halfway = trainer.Save();
  }
  Sha256 digest;
  for (const std::string& layer : trainer.Save()) digest.Add(layer);
  trial.digest = digest.Finish().substr(0, 16);
  return trial;
}

Config ConfigOf(const Json& file, const Json& which, const char* precision) {
  nlohmann::json config = file.at("shared");
  config.merge_patch(which.at("config"));
  config["precision"] = precision;
  return ParseConfig(config);
}

// The largest relative difference. A value that is tiny beside the others is mostly rounding.
double Deviation(const std::vector<double>& found, const std::vector<double>& expected) {
  if (found.size() != expected.size()) return INFINITY;
  const double floor = std::ranges::max(expected) / 100;
  double largest = 0;
  for (const auto& [one, other] : std::views::zip(found, expected))
    largest = std::isfinite(one) ? std::max(largest, std::abs(one - other) / (other + floor)) : INFINITY;
  return largest;
}

double Length(const std::vector<double>& norms) {
  return std::sqrt(std::inner_product(norms.begin(), norms.end(), norms.begin(), 0.0));
}

Json CheckCase(const Backend& backend, const Config& config, const Json& expected, bool same_kind) {
  backend.UseCores(1);
  const Trial first = Train({backend, config}, 2, /*at_once=*/false);
  backend.UseCores(2);
  const Trial again = Train({backend, config}, 2, /*at_once=*/true);
  SoloTrainer restored(backend, config, {1, LayerCount(config.model) - 1});
  restored.Restore(first.halfway, kStepsInEachHalf);

  // A GPU draws other dropout masks than a CPU, and a single parameter's gradient then differs by a sixth.
  const bool drops = config.model.dropout > 0 || config.lora.dropout > 0;
  const double tolerance = drops || config.precision == Precision::kBfloat16 ? 0.1 : 0.005;
  const std::vector<double> norms = expected.at("gradient_norms");
  const double deviation = std::max(Deviation(first.losses, expected.at("losses")),
                                    drops ? Deviation({Length(first.gradient_norms)}, {Length(norms)})
                                          : Deviation(first.gradient_norms, norms));
  std::vector<std::string> failures;
  if (deviation > tolerance)
    failures.push_back(std::format("its numbers differ from the CPU's by more than {}", tolerance));
  if (same_kind && first.digest != expected.at("digest").get<std::string>())
    failures.emplace_back("its bits are not those of its kind of arithmetic");
  if (again.digest != first.digest) failures.emplace_back("it gives other bits when repeated on two threads");
  if (Train(std::move(restored), 1, /*at_once=*/true).digest != first.digest)
    failures.emplace_back("it gives other bits after a restore into three stages");
  return {{"deviation", deviation}, {"digest", first.digest}, {"failures", failures}};
}

std::vector<double> ToSixDigits(std::vector<double> values) {
  for (double& value : values) value = std::stod(std::format("{:.6g}", value));
  return values;
}

}  // namespace

void CheckCases(const Backend& backend, const fs::path& file, std::ostream& output) {
  const Json cases = Json::parse(ReadFile(file));
  const Device& device = backend.GetDevice();
  output << Json{{"device", device.name},
                 {"arithmetic", device.arithmetic},
                 {"memory_bytes", device.memory_bytes}}
         << '\n'
         << std::flush;
  for (const auto& [name, which] : cases.at("cases").items()) {
    for (const char* precision : kPrecisions) {
      Json line = {{"case", name}, {"precision", precision}};
      try {
        line.update(CheckCase(backend, ConfigOf(cases, which, precision), which.at(precision),
                              cases.at("arithmetic") == device.arithmetic));
      } catch (const std::exception& error) {
        line["failures"] = Json::array({error.what()});
      }
      output << line.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
    }
  }
}

void RecordCases(const Backend& backend, const fs::path& file, std::ostream& output) {
  const Json cases = Json::parse(ReadFile(file));
  output << std::format("{{\n  \"arithmetic\": {},\n  \"shared\": {},\n  \"cases\": {{",
                        Json(backend.GetDevice().arithmetic).dump(), cases.at("shared").dump());
  for (const char* comma = ""; const auto& [name, which] : cases.at("cases").items()) {
    output << std::format("{}\n    {}: {{\n      \"config\": {}", std::exchange(comma, ","),
                          Json(name).dump(), which.at("config").dump());
    for (const char* precision : kPrecisions) {
      const Trial trial = Train({backend, ConfigOf(cases, which, precision)}, 2, /*at_once=*/false);
      output << std::format(",\n      \"{}\": ", precision)
             << Json{{"digest", trial.digest},
                     {"losses", ToSixDigits(trial.losses)},
                     {"gradient_norms", ToSixDigits(trial.gradient_norms)}};
    }
    output << "\n    }";
  }
  output << "\n  }\n}\n";
}

}  // namespace swarmflow::training
