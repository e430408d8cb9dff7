#include "backends/cpu/softmax_kernels.h"

#include <limits>

#include "backends/cpu/runtime/attention_call.h"
#include "tensor/reductions.h"

namespace gradatim::cpu {
namespace {

using ir::OpKind;
using lowering::Kernel;

class Softmax {
 public:
  explicit Softmax(const SoftmaxVariant& variant) : variant_(variant) {}

  Kernel exponentiate() && {
    const Id score = masked_score();
    Id largest = apply(OpKind::reduce_max, score);
    std::optional<Id> before;
    if (!variant_.backward) {
      before = per_query(Tensor::largest);
      largest = apply(OpKind::maximum, largest, *before);
    }
    // A query that sees no key gets weights of 0.
    const Id zero = literal(0);
    const Id is_blind = apply(OpKind::eq, largest, lowest());
    const Id shift = apply(OpKind::select, is_blind, zero, largest);
    const Id power = power_of(score, shift);
    Id total = apply(OpKind::reduce_sum, power);
    if (before) {
      const Id factor = power_of(*before, shift);
      total = apply(OpKind::add, total, apply(OpKind::mul, per_query(Tensor::total), factor));
      k_.store(factor, Tensor::factor);
      k_.store(largest, Tensor::largest);
      k_.store(total, Tensor::total);
      k_.store(shift, Tensor::shift);
    }
    const Id norm = apply(OpKind::select, is_blind, zero, apply(OpKind::div, literal(1), total));
    k_.store(norm, Tensor::norm);
    k_.store(variant_.backward ? power : dropped(power), Tensor::scores);
    if (variant_.backward) {
      const Id terms = apply(OpKind::mul, power, dropped(load(Tensor::d_scores)));
      k_.store(apply(OpKind::mul, apply(OpKind::reduce_sum, terms), norm), Tensor::mean);
    }
    return std::move(k_);
  }

  Kernel differentiate() && {
    const Id power = variant_.has_statistics ? power_of(masked_score(), per_query(Tensor::shift))
                                             : load(Tensor::scores);
    const Id weight = apply(OpKind::mul, power, per_query(Tensor::norm));
    k_.store(dropped(weight), Tensor::scores);
    const Id d_weight = dropped(load(Tensor::d_scores));
    const Id d_score =
        apply(OpKind::mul, weight, apply(OpKind::sub, d_weight, per_query(Tensor::mean)));
    k_.store(apply(OpKind::mul, d_score, per_query(Tensor::scale)), Tensor::d_scores);
    return std::move(k_);
  }

 private:
  using Id = Kernel::NodeId;
  using Tensor = AttentionCall::Tensor;

  Id apply(OpKind kind, auto... operands) { return k_.apply(kind, {operands...}); }
  Id literal(double value) { return k_.literal(variant_.dtype, value); }
  Id lowest() { return literal(-std::numeric_limits<double>::infinity()); }
  Id load(Tensor tensor) { return k_.load(tensor, variant_.dtype); }
  Id per_query(Tensor tensor) { return k_.load(tensor, variant_.dtype, /*per_row=*/true); }

  Id masked_score() {
    Id score = apply(OpKind::mul, load(Tensor::scores), per_query(Tensor::scale));
    const auto keep = [&](Id is_seen) { score = apply(OpKind::select, is_seen, score, lowest()); };
    if (variant_.mask) {
      const Id mask = k_.load(Tensor::mask, variant_.mask_in_memory);
      if (variant_.mask != DType::boolean) {
        score = apply(OpKind::add, score, mask);
      } else {
        keep(variant_.mask_in_memory == DType::boolean ? mask : k_.convert(mask, DType::boolean));
      }
    }
    if (variant_.packed) {
      keep(apply(OpKind::eq, k_.load(Tensor::key_document, DType::i64),
                 k_.load(Tensor::query_document, DType::i64, /*per_row=*/true)));
    }
    if (variant_.causal) {
      const auto bound = [&](Tensor tensor) {
        return k_.convert(k_.counter(tensor, /*per_row=*/true), DType::i32);
      };
      const Id last = bound(Tensor::last_seen);
      const Id position = k_.convert(k_.counter(Tensor::position), DType::i32);
      keep(apply(OpKind::le, position, last));
      if (variant_.window) keep(apply(OpKind::le, bound(Tensor::first_seen), position));
    }
    return score;
  }

  Id power_of(Id score, Id shift) {
    const Id gap = apply(OpKind::sub, score, shift);
    const Id least = literal(detail::negligible_score(variant_.dtype));
    const Id power = apply(OpKind::exp, apply(OpKind::maximum, gap, least));
    return apply(OpKind::select, apply(OpKind::lt, gap, least), literal(0), power);
  }

  Id dropped(Id x) {
    if (!variant_.dropout) return x;
    if (!kept_) {
      const Id rate = k_.load(Tensor::dropout_rate, DType::f32, /*per_row=*/true);
      kept_ = apply(OpKind::le, rate,
                    k_.random(Tensor::random_key, k_.counter(Tensor::element), DType::f32));
    }
    const Id scaled = apply(OpKind::mul, x, per_query(Tensor::dropout_scale));
    return apply(OpKind::select, *kept_, scaled, literal(0));
  }

  SoftmaxVariant variant_;
  Kernel k_;
  std::optional<Id> kept_;
};

}  // namespace

Kernel exponentiate_kernel(const SoftmaxVariant& variant) {
  return Softmax(variant).exponentiate();
}

Kernel differentiate_kernel(const SoftmaxVariant& variant) {
  return Softmax(variant).differentiate();
}

Kernel rescale_kernel(DType dtype) {
  Kernel kernel;
  const Kernel::NodeId rows = kernel.load(0, dtype);
  kernel.store(kernel.apply(OpKind::mul, {rows, kernel.load(1, dtype)}), 0);
  return kernel;
}

}  // namespace gradatim::cpu
