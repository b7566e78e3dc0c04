#include "activities/backends/libtorch/models/custom_trace.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <cstdlib>
#include <map>
#include <sstream>

#include "activities/backends/values.h"

namespace swarmflow::training {
namespace {

// Costs are scaled up from this many tokens.
constexpr std::int64_t kTracedTokens = 32;

// The kernel gives a large calloc no memory until it is written to.
Tensor Zeros(at::IntArrayRef sizes, at::ScalarType type = at::kFloat) {
  void* values =
      std::calloc(std::max<std::int64_t>(c10::multiply_integers(sizes), 1), c10::elementSize(type));
  if (values == nullptr) throw std::bad_alloc();
  return at::from_blob(values, sizes, std::free, at::dtype(type));
}

// Writes down each operation that the layer's code calls on this thread, with its arguments. What those call
// in turn depends on LibTorch's version and on the processor, so it is left out.
class Tracer final : public models::Parameters, public models::Pass {
 public:
  explicit Tracer(const ModelConfig& model) : model_(model) {
    Current() = this;
    text_.precision(9);
    callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(OnCall, OnReturn)
                                               .needsInputs(true)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}));
  }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() { at::removeCallback(callback_); }

  Tensor Add(const std::string& name, const std::vector<std::int64_t>& sizes, models::Start start) override {
    // A deviation may come from a library function whose last bits differ between machines.
    text_ << name << ' ' << static_cast<float>(start.mean) << ' ' << static_cast<float>(start.deviation);
    return Weight(sizes);
  }

  Tensor Linear(const Tensor& x, const Tensor& weight, const Tensor& bias) override {
    std::vector<std::int64_t> sizes = x.sizes().vec();
    sizes.back() = weight.size(0);
    multiplications_ += static_cast<double>(x.numel()) * static_cast<double>(weight.size(0));
    kept_.push_back(x);
    return StandIn("linear", {x, weight, bias}, sizes);
  }

  Tensor Attend(const Tensor& query, const Tensor& key, const Tensor& value) override {
    std::vector<std::int64_t> sizes = query.sizes().vec();
    sizes.back() = value.size(-1);
    multiplications_ += static_cast<double>(query.numel() * model_.context);
    kept_.insert(kept_.end(), {query, key, value});
    return kept_.emplace_back(StandIn("attend", {query, key, value}, sizes));
  }

  Tensor Dropout(const Tensor& x) override {
    Write("dropout", std::vector<c10::IValue>{x});
    if (model_.dropout > 0) other_bytes_ += x.numel();  // A GPU keeps the mask.
    return x;
  }

  Tensor Positions(const Tensor& x) override { return at::arange(x.size(1), at::kLong).unsqueeze(0); }

  Tensor TiedWeight() override { return Weight({model_.vocab, model_.width}); }

  // Call it while the layer's output is alive, and with it all that autograd keeps for going backward.
  void Measure(const Tensor& output, std::int64_t tokens, LayerManifest& manifest) {
    Write("return", std::vector<c10::IValue>{output});
    std::uint64_t bytes = other_bytes_;
    for (const auto& [address, storage] : activations_) {
      if (const auto alive = storage.lock(); alive && !weights_.contains(address)) bytes += alive->nbytes();
    }
    manifest.activation_bytes = bytes / tokens;
    // Going backward costs two forward passes. A value that is written costs about as much as ten
    // multiplications.
    manifest.cost = 3 * (multiplications_ + (10 * written_values_)) / static_cast<double>(tokens);
    manifest.code = std::to_string(KeyedRandom(0, text_.str()).At(0));
  }

 private:
  static Tracer*& Current() {
    thread_local Tracer* tracer = nullptr;
    return tracer;
  }

  static std::unique_ptr<at::ObserverContext> OnCall(const at::RecordFunction& call) {
    Tracer& tracer = *Current();
    if (tracer.depth_++ > 0) return nullptr;
    tracer.Write(call.name(), call.inputs());
    const std::string_view name = call.name();
    // A product that does not go through Pass::Linear: each row of its first factor meets all of the second.
    if ((name == "aten::matmul" || name == "aten::mm" || name == "aten::bmm" || name == "aten::linear") &&
        call.inputs()[1].toTensor().dim() >= 2) {
      tracer.multiplications_ +=
          static_cast<double>(call.inputs()[0].toTensor().numel()) *
          static_cast<double>(call.inputs()[1].toTensor().size(name == "aten::linear" ? 0 : -1));
    }
    return nullptr;
  }

  static void OnReturn(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    Tracer& tracer = *Current();
    if (--tracer.depth_ > 0) return;
    for (const c10::IValue& output : call.outputs()) {
      if (output.isTensor()) tracer.NoteResult(output.toTensor());
      if (!output.isTensorList()) continue;
      for (const Tensor& each : output.toTensorVector()) tracer.NoteResult(each);
    }
  }

  void NoteResult(const Tensor& tensor) {
    if (!tensor.defined() || !tensor.has_storage()) return;
    NumberOf(tensor);
    const c10::Storage& storage = tensor.storage();
    if (activations_.emplace(storage.unsafeGetStorageImpl(), storage.getWeakStorageImpl()).second &&
        !weights_.contains(storage.unsafeGetStorageImpl()))
      written_values_ += static_cast<double>(tensor.numel());
  }

  // Tensors are numbered as they appear. The weak pointer keeps a dead one's address from being used again.
  std::size_t NumberOf(const Tensor& tensor) {
    const auto [entry, is_new] = numbers_.try_emplace(tensor.unsafeGetTensorImpl(), seen_.size());
    if (is_new) seen_.emplace_back(tensor.getIntrusivePtr());
    return entry->second;
  }

  void Write(std::string_view name, c10::ArrayRef<const c10::IValue> arguments) {
    text_ << '\n' << name;
    for (const c10::IValue& argument : arguments) WriteValue(argument);
  }
  void Write(std::string_view name, const std::vector<c10::IValue>& arguments) {
    Write(name, c10::ArrayRef<const c10::IValue>(arguments.data(), arguments.size()));
  }

  void WriteValue(const c10::IValue& value) {
    text_ << ' ';
    if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) WriteValue(item);
    } else if (value.isDouble()) {
      text_ << static_cast<float>(value.toDouble());
    } else if (!value.isTensor()) {
      text_ << value;
    } else if (value.toTensor().defined() && value.toTensor().unsafeGetTensorImpl()->is_wrapped_number()) {
      WriteValue(value.toTensor().item());
    } else if (value.toTensor().defined()) {
      text_ << '#' << NumberOf(value.toTensor());
    }
  }

  Tensor Weight(at::IntArrayRef sizes) {
    Tensor weight = StandIn("weight", {}, sizes);
    weights_.emplace(weight.storage().unsafeGetStorageImpl(), weight);
    return weight;
  }

  // The result of one of our own operations, which need not be computed.
  Tensor StandIn(std::string_view name, const std::vector<c10::IValue>& arguments, at::IntArrayRef sizes) {
    Write(name, arguments);
    ++depth_;
    Tensor result = Zeros(sizes);
    result.set_requires_grad(true);
    // The layer may change a result in place, which autograd forbids for a leaf.
    if (name != "weight") result = result.clone();
    --depth_;
    if (name != "weight") NoteResult(result);
    NumberOf(result);
    return result;
  }

  const ModelConfig& model_;
  at::CallbackHandle callback_{};
  int depth_ = 0;
  std::ostringstream text_;
  std::map<const c10::TensorImpl*, std::size_t> numbers_;
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> seen_;
  std::map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>> activations_;
  std::map<const c10::StorageImpl*, Tensor> weights_;
  Tensors kept_;  // What our own operations would keep for going backward.
  std::uint64_t other_bytes_ = 0;
  double multiplications_ = 0;
  double written_values_ = 0;
};

}  // namespace

LayerManifest TraceCustomLayer(const models::MakeLayer& make, const ModelConfig& model, int index, int block,
                               std::vector<ParameterShape> shapes) {
  const bool is_head = index > model.layers;
  const std::int64_t tokens = std::min(model.context, kTracedTokens);
  const c10::AutoGradMode record(true);
  const Tensor input =
      index == 0 ? Zeros({1, tokens}, at::kLong) : Zeros({1, tokens, model.width}).requires_grad_();
  LayerManifest manifest{.parameters = std::move(shapes),
                         .borrowed_count = is_head && model.Tied() ? model.vocab * model.width : 0};
  Tracer tracer(model);
  const std::unique_ptr<models::Layer> layer = make(model, tracer, block);
  tracer.Measure(layer->Forward(input, tracer), tokens, manifest);
  // The loss keeps the logits' logarithms.
  if (is_head) manifest.activation_bytes += sizeof(float) * model.vocab;
  return manifest;
}

}  // namespace swarmflow::training
