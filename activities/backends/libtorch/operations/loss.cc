// The cross-entropy, whose gradient is worked out along with it.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "activities/backends/libtorch/operations/operands.h"
#include "activities/backends/libtorch/operations/parameter_gradients.h"

namespace swarmflow::training {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Gives the loss, and replaces the float32 logits by its gradient.
at::Tensor LossInPlace(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights) {
  if (logits.is_cpu()) {
    const std::span chosen(targets.data_ptr<std::int64_t>(), targets.numel());
    return at::scalar_tensor(cpu::CrossEntropy(Values(logits), chosen, Data(weights)), at::kFloat);
  }
  const at::Tensor chosen = targets.unsqueeze(1);
  const at::Tensor scales = weights.unsqueeze(1);
  const at::Tensor logs = logits.log_softmax(1);
  logits.copy_(logs).exp_().scatter_add_(1, chosen, -at::ones_like(scales)).mul_(scales);
  return -(logs.gather(1, chosen) * scales).sum();
}

// NOLINTBEGIN(readability-identifier-naming,performance-unnecessary-value-param): autograd names these.
struct Loss : torch::autograd::Function<Loss> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& logits, const at::Tensor& targets,
                            const at::Tensor& weights) {
    const at::Tensor gradient = logits.clone(at::MemoryFormat::Contiguous);
    context->save_for_backward({gradient});
    return LossInPlace(gradient, targets, weights);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    return {context->get_saved_variables()[0] * gradients[0], {}, {}};
  }
};

struct ProjectedLoss : torch::autograd::Function<ProjectedLoss> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& targets, const at::Tensor& weights, Precision precision,
                            bool differentiates) {
    const auto round = [&](const at::Tensor& each) { return RoundTo(precision, each); };
    const at::Tensor inputs = round(x);
    const at::Tensor map = weight.scalar_type() == at::kBFloat16 ? weight : round(weight);
    const bool trains = differentiates && weight.requires_grad();
    const bool keeps_logits = trains && x.is_cpu() && x.size(0) <= x.size(1);
    const std::int64_t rows = keeps_logits ? x.size(1) : kLogitRows;
    at::Tensor loss = at::zeros({}, x.options());
    const at::Tensor dx = differentiates ? at::empty(x.sizes(), x.options()) : at::Tensor();
    const at::Tensor dw = trains && !keeps_logits ? at::empty_like(weight) : at::Tensor();
    at::Tensor dy;
    // Without any targets, one empty part still sets the gradients.
    for (std::int64_t first = 0; first == 0 || first < x.size(0); first += rows) {
      const auto part = [&](const at::Tensor& all) { return all.slice(0, first, first + rows); };
      dy.reset();
      dy = at::empty({part(x).size(0), weight.size(0)}, x.options());
      MultiplyInto(dy, part(inputs), map.t());
      dy = round(dy).to(at::kFloat);
      loss += LossInPlace(dy, part(targets), part(weights));
      if (!differentiates) continue;
      dy = round(dy);
      MultiplyInto(part(dx), dy, map);
      if (dw.defined()) MultiplyInto(dw, dy.t(), part(inputs), first == 0 ? Into::kReplace : Into::kContinue);
    }
    context->save_for_backward(keeps_logits ? variable_list{dx, dw, weight, inputs, dy}
                                            : variable_list{dx, dw});
    return loss;
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& scale = gradients[0];
    variable_list found(6);
    found[0] = saved[0] * scale;
    if (saved[1].defined()) found[1] = saved[1].mul_(scale);
    if (saved.size() > 2) found[1] = ParameterGradients::Defer(saved[2], {saved[3] * scale, saved[4]});
    return found;
  }
};
// NOLINTEND(readability-identifier-naming,performance-unnecessary-value-param)

}  // namespace

at::Tensor CrossEntropy(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights) {
  return Loss::apply(logits, targets.contiguous(), weights.contiguous());
}

at::Tensor ProjectedCrossEntropy(Precision precision, const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& targets, const at::Tensor& weights) {
  return ProjectedLoss::apply(x, weight, targets.contiguous(), weights.contiguous(), precision,
                              at::GradMode::is_enabled());
}

}  // namespace swarmflow::training
