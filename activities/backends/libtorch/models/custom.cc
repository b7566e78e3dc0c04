// Users' models, held to the contract of swarmflow/model.h.

#include <ATen/ATen.h>

#include <algorithm>

#include "activities/backends/libtorch/models/custom_trace.h"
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
  CustomLayer(const models::Model& model, const Config& config, int index, at::Device device)
      : Layer(config, index, device),
        index_(index),
        is_head_(index > config.model.layers),
        block_(is_head_ ? 0 : std::max(index - 1, 0)),
        make_(index == 0 ? model.embed
              : is_head_ ? model.head
                         : model.block) {
    if (make_) layer_ = make_(Model(), *this, block_);
    Expect(layer_ != nullptr, "the model makes no such layer");
    Expect(!Shapes().empty(), "a layer needs a parameter");
    Expect(
        index > 0 || !Model().Tied() || Shapes().front().sizes == std::vector{Model().vocab, Model().width},
        "with model.tie_embeddings, its first parameter must be [vocab, width]");
  }

  [[nodiscard]] Tensor Forward(const Tensor& input, LayerPass& pass) const override {
    Tensor output = layer_->Forward(input, pass);
    const std::vector sizes = {input.size(0), input.size(1), is_head_ ? Model().vocab : Model().width};
    if (output.defined() && output.scalar_type() == at::kFloat && output.sizes() == sizes)
      return output.contiguous();
    throw std::invalid_argument(
        c10::str(Name(), " of ", Model().type, " must give float32 ", at::IntArrayRef(sizes), ", and gave ",
                 output.defined() ? c10::str(output.dtype(), " ", output.sizes()) : "nothing"));
  }

  [[nodiscard]] LayerManifest Describe() const override {
    return TraceCustomLayer(make_, Model(), index_, block_, Shapes());
  }

 private:
  Tensor Add(const std::string& name, const std::vector<std::int64_t>& sizes, models::Start start) override {
    const std::string full_name = Name() + '.' + name;
    const auto plain = [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '.' || letter == '_';
    };
    Expect(!name.empty() && std::ranges::all_of(name, plain),
           "name '" + name + "' with letters, digits, '.' and '_'");
    Expect(std::ranges::count(Shapes(), full_name, &ParameterShape::name) == 0, "it adds " + name + " twice");
    Expect(!sizes.empty() && std::ranges::min(sizes) > 0, name + " needs sizes, each 1 or more");
    return AddParameter(name, sizes, {start.deviation / kTruncatedDeviation, start.mean});
  }

  void Expect(bool condition, const std::string& complaint) const {
    if (!condition) throw std::invalid_argument(Name() + " of " + Model().type + ": " + complaint);
  }

  const int index_;
  const bool is_head_;
  const int block_;
  const models::MakeLayer& make_;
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

std::vector<std::string> KnownModels() {
  std::vector<std::string> types = {"reversible", "gpt2", "llama"};
  for (const auto& [type, model] : CustomModels()) types.push_back(type);
  return types;
}

std::unique_ptr<Layer> MakeCustomLayer(const Config& config, int index, at::Device device) {
  const ModelConfig& model = config.model;
  const auto found = CustomModels().find(model.type);
  if (found != CustomModels().end())
    return std::make_unique<CustomLayer>(found->second, config, index, device);
  throw std::invalid_argument("model.type is " + model.type + ", and this worker has " +
                              c10::Join(",", KnownModels()) +
                              "; use the worker that the model is linked into, as with --worker PROGRAM");
}

}  // namespace swarmflow::training
