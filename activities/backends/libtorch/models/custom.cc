// Users' models, held to the contract of swarmflow/model.h.

#include <ATen/ATen.h>

#include <algorithm>

#include "activities/backends/libtorch/layer_state.h"
#include "activities/backends/libtorch/models/layer.h"

namespace swarmflow::training {
namespace {

// By model.type.
std::map<std::string, models::Model>& CustomModels() {
  static std::map<std::string, models::Model> by_type;
  return by_type;
}

class CustomLayer final : public Layer, private models::Parameters {
 public:
  CustomLayer(const models::Model& model, ModelConfig config, int index, at::Device device)
      : Layer({}, device),
        config_(std::move(config)),
        name_(LayerName(config_, index)),
        is_head_(index > config_.layers) {
    const models::MakeLayer& make = index == 0 ? model.embed : is_head_ ? model.head : model.block;
    if (make) layer_ = make(config_, *this, is_head_ ? 0 : std::max(index - 1, 0));
    Expect(layer_ != nullptr, "the model makes no such layer");
    Expect(!Shapes().empty(), "a layer needs a parameter");
    Expect(
        index > 0 || !config_.Tied() || Shapes().front().sizes == std::vector{config_.vocab, config_.width},
        "with model.tie_embeddings, its first parameter must be [vocab, width]");
  }

  [[nodiscard]] Tensor Forward(const Tensor& input, models::Pass& pass) const override {
    Tensor output = layer_->Forward(input, pass);
    const std::vector sizes = {input.size(0), input.size(1), is_head_ ? config_.vocab : config_.width};
    if (output.defined() && output.scalar_type() == at::kFloat && output.sizes() == sizes)
      return output.contiguous();
    throw std::invalid_argument(
        c10::str(name_, " of ", config_.type, " must give float32 ", at::IntArrayRef(sizes), ", and gave ",
                 output.defined() ? c10::str(output.dtype(), " ", output.sizes()) : "nothing"));
  }

 private:
  Tensor Add(const std::string& name, const std::vector<std::int64_t>& sizes, models::Start start) override {
    const std::string full_name = name_ + '.' + name;
    const auto plain = [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '.' || letter == '_';
    };
    Expect(!name.empty() && std::ranges::all_of(name, plain),
           "name '" + name + "' with letters, digits, '.' and '_'");
    Expect(std::ranges::count(Shapes(), full_name, &ParameterShape::name) == 0, "it adds " + name + " twice");
    Expect(!sizes.empty() && std::ranges::min(sizes) > 0, name + " needs sizes, each 1 or more");
    return AddParameter({full_name, sizes, start.deviation / kTruncatedDeviation, start.mean});
  }

  void Expect(bool condition, const std::string& complaint) const {
    if (!condition) throw std::invalid_argument(name_ + " of " + config_.type + ": " + complaint);
  }

  const ModelConfig config_;  // The user's layer may refer to it.
  const std::string name_;
  const bool is_head_;
  std::unique_ptr<models::Layer> layer_;
};

}  // namespace

void SetCustomModels(std::map<std::string, models::Model> by_name) {
  for (auto& [name, model] : by_name) {
    std::string type = "custom:" + name;
    for (char& letter : type) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    CustomModels()[type] = std::move(model);
  }
}

std::string KnownModels() {
  std::string types = "reversible,gpt2";
  for (const auto& [type, model] : CustomModels()) types += ',' + type;
  return types;
}

std::unique_ptr<Layer> MakeCustomLayer(const ModelConfig& model, int index, at::Device device) {
  const auto found = CustomModels().find(model.type);
  if (found != CustomModels().end())
    return std::make_unique<CustomLayer>(found->second, model, index, device);
  throw std::invalid_argument("model.type is " + model.type + ", and this worker has " + KnownModels() +
                              "; use the worker that the model is linked into, as with --worker PROGRAM");
}

std::vector<ParameterShape> ShapesOf(const ModelConfig& model, int layer) {
  return model.IsCustom() ? MakeCustomLayer(model, layer, at::kMeta)->Shapes() : ParametersOf(model, layer);
}

}  // namespace swarmflow::training
