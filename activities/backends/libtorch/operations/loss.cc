// The cross-entropy, whose gradient is worked out along with it.

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include "activities/backends/libtorch/operations/operands.h"
#include "activities/backends/libtorch/operations/parameter_gradients.h"

namespace swarmflow::training {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Gives the loss from the probabilities' logarithms, which it spoils. `gradient` may be the same tensor.
at::Tensor LossOfLogarithms(const at::Tensor& logs, const at::Tensor& targets, const at::Tensor& weights,
                            at::Tensor gradient) {
  const at::Tensor chosen = targets.unsqueeze(1);
  const at::Tensor scales = weights.unsqueeze(1);
  at::Tensor loss = -(logs.gather(1, chosen) * scales).sum();
  // With a tensor in place of the -1, deterministic mode would sort the indices, and wait for the device.
  at::mul_out(gradient, logs.exp_().scatter_(1, chosen, -1, "add"), scales);
  return loss;
}

// Gives the loss, and replaces the logits by its gradient.
at::Tensor LossInPlace(const at::Tensor& logits, const at::Tensor& targets, const at::Tensor& weights) {
  if (!HasOwnKernels(logits))
    return LossOfLogarithms(logits.log_softmax(1, at::kFloat), targets, weights, logits);
  const std::span chosen(targets.data_ptr<std::int64_t>(), targets.numel());
  return at::scalar_tensor(cpu::CrossEntropy(Values(logits), chosen, Data(weights)), at::kFloat);
}

// NOLINTBEGIN(readability-identifier-naming,performance-unnecessary-value-param): autograd names these.
struct Loss : torch::autograd::Function<Loss> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& logits, const at::Tensor& targets,
                            const at::Tensor& weights) {
    const bool own = HasOwnKernels(logits);
    const at::Tensor gradient = own ? logits.clone(at::MemoryFormat::Contiguous) : logits.log_softmax(1);
    context->save_for_backward({gradient});
    return own ? LossInPlace(gradient, targets, weights)
               : LossOfLogarithms(gradient, targets, weights, gradient);
  }

  static variable_list backward(AutogradContext* context, variable_list gradients) {
    return {context->get_saved_variables()[0] * gradients[0], {}, {}};
  }
};

struct ProjectedLoss : torch::autograd::Function<ProjectedLoss> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& map, const at::Tensor& targets, const at::Tensor& weights,
                            Precision precision, bool differentiates) {
    const auto round = [&](const at::Tensor& each) { return RoundTo(precision, each); };
    const at::Tensor inputs = round(x);
    const bool trains = differentiates && weight.requires_grad();
    const bool keeps_logits = trains && HasOwnKernels(x) && x.size(0) <= x.size(1);
    const std::int64_t rows = keeps_logits ? x.size(1) : HasOwnKernels(x) ? kLogitRows : kGpuLogitRows;
    at::Tensor loss = at::zeros({}, x.options());
    const at::Tensor dx = differentiates ? at::empty(x.sizes(), x.options()) : at::Tensor();
    const at::Tensor dw = trains && !keeps_logits ? at::empty_like(weight) : at::Tensor();
    at::Tensor dy;
    // Without any targets, one empty part still sets the gradients.
    for (std::int64_t first = 0; first == 0 || first < x.size(0); first += rows) {
      const auto part = [&](const at::Tensor& all) { return all.slice(0, first, first + rows); };
      dy.reset();
      dy = at::empty({part(x).size(0), weight.size(0)}, inputs.options());
      MultiplyInto(dy, part(inputs), map.t());
      dy = round(dy);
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
    variable_list found(7);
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
                                 const at::Tensor& rounded, const at::Tensor& targets,
                                 const at::Tensor& weights) {
  return ProjectedLoss::apply(x, weight, rounded.detach(), targets.contiguous(), weights.contiguous(),
                              precision, at::GradMode::is_enabled());
}

}  // namespace swarmflow::training
