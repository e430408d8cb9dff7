// Cross-entropy, and the composites "linear_cross_entropy" and "linear_cross_entropy_score":
//
//   (x[N,D], weight[V,D], labels: i64[N]) [ignore_index, reduction = "mean" or "sum"] -> []
//   (x[N,D], weight[V,D], labels: i64[N]) [ignore_index, reduction = "sum"] -> loss[], hits[]
#include <gradatim/accuracy.h>
#include <gradatim/ops.h>

#include "base/dtype.h"
#include "tensor/composite.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

// One i64 label for each row of `x`, on one axis.
Tensor flat_labels(const Tensor& x, const Tensor& labels) {
  if (x.rank() == 0 || labels.shape() != leading(x.shape(), 1) || !is_integer(labels.dtype())) {
    reject("the labels {} must be integers, shaped like {} without its last axis", describe(labels),
           describe(x));
  }
  return reshaped(converted(labels, DType::i64), {labels.numel()});
}

// `count` gives the divisor of a mean.
Tensor reduced(const Tensor& losses, Reduction reduction, const std::function<Operand()>& count) {
  if (reduction == Reduction::none) return losses;
  const Tensor total = sum(losses);
  return reduction == Reduction::sum ? total : total / count();
}

Tensor weighted(const Tensor& x, const CrossEntropyOptions& options) {
  return options.weight.defined() ? x * converted(options.weight, x.dtype()) : x;
}

// `losses`, mixed with those for labels that are spread evenly.
Tensor smoothed(const Tensor& losses, const Tensor& terms, double smoothing) {
  return smoothing == 0 ? losses : (1 - smoothing) * losses - smoothing * mean(terms, 1, true);
}

// For logits[N,V] in f32 or f64.
Tensor loss_of_rows(const Tensor& logits, const Tensor& labels,
                    const CrossEntropyOptions& options) {
  const Tensor column = unsqueeze(labels, 1);
  const Tensor counted = column != options.ignore_index;
  const Tensor classes = where(counted, column, 0);
  const Tensor terms = weighted(log_softmax(logits), options);
  const Tensor losses = smoothed(-gather(terms, 1, classes), terms, options.label_smoothing);
  return reduced(where(counted, losses, 0), options.reduction, [&] {
    if (!options.weight.defined()) return sum(counted);
    return sum(where(counted, take(converted(options.weight, logits.dtype()), classes), 0));
  });
}

Tensor loss_of_probabilities(const Tensor& logits, const Tensor& probabilities,
                             const CrossEntropyOptions& options) {
  const Tensor terms = weighted(log_softmax(logits), options);
  const Tensor losses = -sum(terms * probabilities, 1, /*keep_dims=*/true);
  return reduced(smoothed(losses, terms, options.label_smoothing), options.reduction,
                 [&] { return logits.size(0); });
}

void check_options(const CrossEntropyOptions& options, std::int64_t classes) {
  const bool is_share = options.label_smoothing >= 0 && options.label_smoothing <= 1;
  if (!is_share) reject("label_smoothing is {}, but must be from 0 to 1", options.label_smoothing);
  if (options.weight.defined() && options.weight.shape() != Shape{classes})
    reject("the weight is {}, but there are {} classes", describe(options.weight), classes);
}

// What smoothing all of each label would add: its logit minus the mean logit. That takes no other
// logit, since the mean is the product with the weight's mean row.
Tensor smoothing_term(const Tensor& x, const Tensor& weight, const Tensor& labels,
                      const CrossEntropyOptions& options) {
  const Tensor counted = labels != options.ignore_index;
  const Tensor rows = take(weight, where(counted, labels, 0)) - mean(weight, 0);
  return reduced(where(counted, sum(x * rows, 1), 0), options.reduction,
                 [&] { return sum(counted); });
}

std::vector<Tensor> linear_operands(const Tensor& x, const Tensor& weight, const Tensor& labels) {
  const Tensor targets = flat_labels(x, labels);
  if (weight.rank() != 2 || x.size(-1) != weight.size(1)) {
    reject("the input {} and the weight {} must be shaped [..., in] and [classes, in]", describe(x),
           describe(weight));
  }
  const DType dtype = compute_dtype(promote(x.dtype(), weight.dtype()));
  const Tensor rows = reshaped(widened_floating(x), {labels.numel(), x.size(-1)});
  return {converted(rows, dtype), converted(weight, dtype), targets};
}

}  // namespace

Tensor cross_entropy(const Input& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  const Call call("cross_entropy", logits.site);
  check_options(options, logits.size(-1));
  const Shape examples = leading(logits.shape(), 1);
  const Tensor rows = reshaped(widened_floating(logits), {numel(examples), logits.size(-1)});
  const Tensor loss =
      is_floating(labels.dtype()) && labels.shape() == logits.shape()
          ? loss_of_probabilities(rows, reshaped(converted(labels, rows.dtype()), rows.shape()),
                                  options)
          : loss_of_rows(rows, flat_labels(logits, labels), options);
  return converted(options.reduction == Reduction::none ? reshaped(loss, examples) : loss,
                   logits.dtype());
}

Tensor linear_cross_entropy(const Input& x, const Tensor& weight, const Tensor& labels,
                            const CrossEntropyOptions& options) {
  const Call call("linear_cross_entropy", x.site);
  if (options.reduction == Reduction::none || options.weight.defined())
    reject("it takes no class weights, and gives a mean or a sum; use cross_entropy on the logits");
  const std::vector<Tensor> operands = linear_operands(x, weight, labels);
  check_options(options, weight.size(0));
  const auto body = [&](const std::vector<Tensor>& inputs) {
    return std::vector{loss_of_rows(linear(inputs[0], inputs[1]), inputs[2],
                                    {options.reduction, options.ignore_index})};
  };
  Tensor loss =
      record_composite(operands,
                       {{"ignore_index", options.ignore_index},
                        {"name", "linear_cross_entropy"},
                        {"reduction", options.reduction == Reduction::mean ? "mean" : "sum"}},
                       body)[0];
  if (options.label_smoothing > 0)
    loss +=
        options.label_smoothing * smoothing_term(operands[0], operands[1], operands[2], options);
  return converted(loss, promote(x.dtype(), weight.dtype()));
}

Score linear_score(const Input& x, const Tensor& weight, const Tensor& labels,
                   std::int64_t ignore_index) {
  const Call call("linear_score", x.site);
  const std::vector<Tensor> sums = record_composite(
      linear_operands(x, weight, labels),
      {{"ignore_index", ignore_index},
       {"name", "linear_cross_entropy_score"},
       {"reduction", "sum"}},
      [&](const std::vector<Tensor>& operands) {
        const Tensor logits = linear(operands[0], operands[1]);
        const Tensor& targets = operands[2];
        const Tensor is_hit = (targets != ignore_index) & (argmax(logits, 1) == targets);
        return std::vector{loss_of_rows(logits, targets, {Reduction::sum, ignore_index}),
                           sum(converted(is_hit, logits.dtype()))};
      });
  return {sums[0], sums[1]};
}

}  // namespace gradatim
