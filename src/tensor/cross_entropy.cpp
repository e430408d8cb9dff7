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

// For logits[N,V] in f32 or f64.
Tensor loss_of_rows(const Tensor& logits, const Tensor& labels,
                    const CrossEntropyOptions& options) {
  const Tensor column = unsqueeze(labels, 1);
  const Tensor counted = column != options.ignore_index;
  const Tensor classes = where(counted, column, 0);
  Tensor total = sum(where(counted, -gather(log_softmax(logits), 1, classes), 0));
  return options.reduction == Reduction::sum ? total : total / sum(counted);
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
  const Tensor targets = flat_labels(logits, labels);
  const Tensor rows = reshaped(widened_floating(logits), {labels.numel(), logits.size(-1)});
  return converted(loss_of_rows(rows, targets, options), logits.dtype());
}

Tensor linear_cross_entropy(const Input& x, const Tensor& weight, const Tensor& labels,
                            const CrossEntropyOptions& options) {
  const Call call("linear_cross_entropy", x.site);
  const std::vector<Tensor> loss = record_composite(
      linear_operands(x, weight, labels),
      {{"ignore_index", options.ignore_index},
       {"name", "linear_cross_entropy"},
       {"reduction", options.reduction == Reduction::mean ? "mean" : "sum"}},
      [&](const std::vector<Tensor>& operands) {
        return std::vector{loss_of_rows(linear(operands[0], operands[1]), operands[2], options)};
      });
  return converted(loss[0], promote(x.dtype(), weight.dtype()));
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
