#include "backends/cpu/codegen/lower_attention.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cpu/codegen/lower_contract.h"
#include "backends/cpu/runtime/attention_task.h"
#include "base/error.h"
#include "lowering/kernel.h"
#include "lowering/lower_loops.h"

namespace gradatim::codegen {
namespace {

using ir::OpKind;
using runtime::AttentionCall;
using Tensor = AttentionCall::Tensor;

struct Variant {
  DType dtype;
  std::optional<DType> mask;
  bool causal;
  bool dropout;
  bool backward;
};

// Together they turn scores into weights, in place; backward, also the weights' gradient into that
// of the scores. One kernel would compute each exponential twice.
class Softmax {
 public:
  explicit Softmax(const Variant& variant) : variant_(variant) {}

  Kernel exponentiate() && {
    const Id lowest = literal(-std::numeric_limits<double>::infinity());
    Id score = apply(OpKind::mul, load(Tensor::scores), per_query(Tensor::scale));
    if (variant_.mask) {
      const Id mask = k_.load(Tensor::mask, *variant_.mask);
      score = variant_.mask == DType::boolean ? apply(OpKind::select, mask, score, lowest)
                                              : apply(OpKind::add, score, mask);
    }
    if (variant_.causal) {
      const Id query = k_.convert(k_.counter(Tensor::last_seen, /*per_row=*/true), DType::i32);
      const Id seen =
          apply(OpKind::le, k_.convert(k_.counter(Tensor::position), DType::i32), query);
      score = apply(OpKind::select, seen, score, lowest);
    }

    // A query that sees no key gets weights of 0.
    const Id zero = literal(0);
    const Id largest = apply(OpKind::reduce_max, score);
    const Id is_blind = apply(OpKind::eq, largest, lowest);
    const Id power = apply(
        OpKind::exp, apply(OpKind::sub, score, apply(OpKind::select, is_blind, zero, largest)));
    const Id total = apply(OpKind::reduce_sum, power);
    const Id norm = apply(OpKind::select, is_blind, zero, apply(OpKind::div, literal(1), total));
    k_.store(power, Tensor::scores);
    k_.store(norm, Tensor::norm);
    if (variant_.backward) {
      const Id terms = apply(OpKind::mul, power, dropped(load(Tensor::d_scores)));
      k_.store(apply(OpKind::mul, apply(OpKind::reduce_sum, terms), norm), Tensor::mean);
    }
    return std::move(k_);
  }

  Kernel normalize() && {
    const Id weight = apply(OpKind::mul, load(Tensor::scores), per_query(Tensor::norm));
    k_.store(dropped(weight), Tensor::scores);
    if (variant_.backward) {
      const Id d_weight = dropped(load(Tensor::d_scores));
      const Id d_score =
          apply(OpKind::mul, weight, apply(OpKind::sub, d_weight, per_query(Tensor::mean)));
      k_.store(apply(OpKind::mul, d_score, per_query(Tensor::scale)), Tensor::d_scores);
    }
    return std::move(k_);
  }

 private:
  using Id = Kernel::NodeId;

  Id apply(OpKind kind, auto... operands) { return k_.apply(kind, {operands...}); }
  Id literal(double value) { return k_.literal(variant_.dtype, value); }
  Id load(Tensor tensor) { return k_.load(tensor, variant_.dtype); }
  Id per_query(Tensor tensor) { return k_.load(tensor, variant_.dtype, /*per_row=*/true); }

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

  Variant variant_;
  Kernel k_;
  std::optional<Id> kept_;
};

class AttentionLowering {
 public:
  AttentionLowering(ProgramBuilder& program, const ir::Attributes& attributes,
                    std::span<const View> operands)
      : program_(program),
        attributes_(attributes),
        operands_(operands),
        query_(operands[0]),
        key_(operands[1]),
        value_(operands[2]),
        dtype_(query_.type.dtype),
        heads_{query_.type.shape[0], key_.type.shape[1], query_.type.shape[1] / key_.type.shape[1]},
        call_{.group = heads_[2],
              .queries = query_.type.shape[2],
              .keys = key_.type.shape[2],
              .key_width = key_.type.shape[3],
              .value_width = value_.type.shape[3],
              .causal = attributes.integer("causal") != 0,
              .backward = attributes.text("name") == "attention_grad"} {
    tensors_.fill(View::counter(Shape(kRank, 1), Strides(kRank)));
  }

  std::vector<View> run() {
    set(Tensor::query, with_dense_rows(query_));
    set(Tensor::key, with_dense_rows(key_));
    set(Tensor::value, with_dense_rows(value_));
    const Variant softmax = set_up_softmax();
    if (!call_.backward) {
      Shape shape = query_.type.shape;
      shape.back() = call_.value_width;
      const View output = laid_out_like(query_, shape);
      set(Tensor::output, output);
      add_task(softmax);
      return {output};
    }

    set(Tensor::output, with_dense_rows(operands_.back()));
    std::vector<View> gradients;
    for (const Tensor tensor : {Tensor::d_query, Tensor::d_key, Tensor::d_value}) {
      const int operand = tensor - Tensor::d_query;
      if (attributes_.integers("wanted")[operand] == 0) continue;
      const Shape& shape = operands_[operand].type.shape;
      set(tensor, gradients.emplace_back(laid_out_like(operands_[operand], shape)));
    }
    add_task(softmax);
    return gradients;
  }

 private:
  // Every tensor is seen as [batch, key head, query head in its group, row, column].
  static constexpr int kRank = 5;

  void set(Tensor tensor, View view) {
    Shape& shape = view.type.shape;
    const std::int64_t group = shape[1] / heads_[1];
    view.strides.insert(view.strides.begin() + 1, view.strides[1] * group);
    shape[1] = group;
    shape.insert(shape.begin() + 1, heads_[1]);
    tensors_[tensor] = std::move(view);
  }

  void set_constant(Tensor tensor, DType dtype, double value) {
    tensors_[tensor] = program_.constant({dtype, Shape(kRank, 1)}, value);
  }

  View with_dense_rows(const View& view) {
    const bool is_dense = view.strides.back() == static_cast<std::int64_t>(size_of(dtype_));
    return is_dense ? view : lower_copy(program_, view);
  }

  View laid_out_like(const View& model, const Shape& shape) {
    ir::Integers order{0, 1, 2, 3};
    std::stable_sort(order.begin(), order.end() - 1, [&](std::int64_t a, std::int64_t b) {
      return model.strides[a] > model.strides[b];
    });
    Shape stored;
    ir::Integers back(order.size());
    for (const std::int64_t axis : order) {
      back[axis] = std::ssize(stored);
      stored.push_back(shape[axis]);
    }
    return program_.temporary({dtype_, stored}).transposed(back);
  }

  Variant set_up_softmax() {
    const Shape scores{heads_[0], query_.type.shape[1], call_.queries, call_.keys};
    if (std::max(call_.queries, call_.keys) > std::numeric_limits<std::int32_t>::max()) {
      fail("attention takes fewer than 2^31 queries and keys, not {}", to_string(scores));
    }
    const double rate = attributes_.real("dropout");
    Variant variant{
        .dtype = dtype_, .causal = call_.causal, .dropout = rate > 0, .backward = call_.backward};
    std::size_t next = 3;
    set_constant(Tensor::scale, dtype_, attributes_.real("scale"));
    set(Tensor::position, View::counter(scores, {0, 0, 0, 1}));
    set(Tensor::last_seen, View::counter(scores, {0, 0, 1, 0}, call_.keys - call_.queries));
    if (attributes_.integer("masked") != 0) {
      variant.mask = operands_[next].type.dtype;
      set(Tensor::mask, operands_[next++]);
    }
    if (variant.dropout) {
      set_constant(Tensor::dropout_rate, DType::f32, rate);
      set_constant(Tensor::dropout_scale, dtype_, rate < 1 ? 1 / (1 - rate) : 0);
      // Ranks that share a batch draw what one would for all of it.
      const bool is_part = attributes_.find("split") != nullptr;
      set(Tensor::element, View::counter(scores, contiguous_strides(scores),
                                         is_part ? program_.rank() * numel(scores) : 0));
      tensors_[Tensor::random_key].address = operands_[next].address;
    }
    return variant;
  }

  void add_spills(std::int64_t parts) {
    for (const auto& [total, spill] : {std::pair{Tensor::d_key, Tensor::d_key_spill},
                                       {Tensor::d_value, Tensor::d_value_spill}}) {
      if (tensors_[total].address.buffer == runtime::Address::kNoBuffer) continue;
      const std::int64_t width = tensors_[total].type.shape.back();
      tensors_[spill] = program_.temporary({dtype_, {1, 1, 1, (parts - 1) * call_.keys, width}});
    }
  }

  void add_task(const Variant& softmax) {
    call_.heads = loops_over(heads_, tensors_);
    const std::vector<std::int64_t> starts = share_tiles(call_, program_.threads());
    if (has_spills(call_, starts)) add_spills(std::ssize(starts) - 1);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      call_.tensors[i] = tensors_[i].address;
      call_.row_strides[i] = tensors_[i].strides[3];
      call_.column_strides[i] = tensors_[i].strides[4];
    }
    // The steps from query to query that the kernel will see.
    auto strides = call_.row_strides;
    for (const Tensor tensor : {Tensor::scores, Tensor::d_scores, Tensor::norm, Tensor::mean})
      strides[tensor] = static_cast<std::int64_t>(size_of(dtype_));
    if (strides[Tensor::mask] != 0) {
      strides[Tensor::mask] = static_cast<std::int64_t>(size_of(tensors_[Tensor::mask].type.dtype));
      call_.packed_mask_bytes = strides[Tensor::mask];
    }
    const auto add_kernel = [&](Kernel kernel) {
      kernel.vectorize(Kernel::Vectors::outer, strides);
      return program_.add_kernel(loop_kernel_source(std::move(kernel), program_.target()));
    };
    call_.exponentiate = add_kernel(Softmax(softmax).exponentiate());
    call_.normalize = add_kernel(Softmax(softmax).normalize());
    call_.score_tiles = add_tiles(program_, dtype_, AttentionCall::kTileQueries, /*exact=*/false);
    call_.value_tiles = add_tiles(program_, dtype_, call_.value_width, /*exact=*/true);
    if (call_.backward)
      call_.key_tiles = add_tiles(program_, dtype_, call_.key_width, /*exact=*/true);
    auto task = std::make_unique<runtime::AttentionTask>(call_, starts);
    std::unique_ptr<runtime::Task> after = task->spill_task();
    const std::string& name = attributes_.text("name");
    program_.add_task(std::move(task), ProgramBuilder::Work::other, name, tensors_, flops());
    if (after) {
      program_.add_task(std::move(after), ProgramBuilder::Work::other, name + " sum",
                        std::span(tensors_).subspan(Tensor::d_key));
    }
  }

  // Of the products, over the scores that are not masked by being causal.
  std::int64_t flops() const {
    const std::int64_t rows = call_.causal ? std::min(call_.queries, call_.keys) : call_.queries;
    const std::int64_t scores = rows * call_.keys - (call_.causal ? rows * (rows - 1) / 2 : 0);
    const std::int64_t widths = call_.backward ? 3 * call_.key_width + 2 * call_.value_width
                                               : call_.key_width + call_.value_width;
    return 2 * numel(heads_) * scores * widths;
  }

  ProgramBuilder& program_;
  const ir::Attributes& attributes_;
  std::span<const View> operands_;
  const View& query_;
  const View& key_;
  const View& value_;
  DType dtype_;
  Shape heads_;
  AttentionCall call_;
  std::array<View, Tensor::tensor_count> tensors_;
};

}  // namespace

std::vector<View> lower_attention(ProgramBuilder& program, const ir::Attributes& attributes,
                                  std::span<const View> operands) {
  return AttentionLowering(program, attributes, operands).run();
}

}  // namespace gradatim::codegen
