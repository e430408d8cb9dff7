#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cpu/codegen/loop_kernel.h"
#include "backends/cpu/load.h"
#include "backends/cpu/runtime/attention_task.h"
#include "base/error.h"
#include "tensor/reductions.h"

namespace gradatim::cpu {
namespace {

using ir::OpKind;
using lowering::Attention;
using lowering::Kernel;
using Tensor = AttentionCall::Tensor;

struct Variant {
  DType dtype;
  std::optional<DType> mask;
  bool causal;
  bool window;
  bool packed;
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
    const auto keep = [&](Id is_seen) { score = apply(OpKind::select, is_seen, score, lowest); };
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

    // A query that sees no key gets weights of 0.
    const Id zero = literal(0);
    const Id largest = apply(OpKind::reduce_max, score);
    const Id is_blind = apply(OpKind::eq, largest, lowest);
    const Id gap = apply(OpKind::sub, score, apply(OpKind::select, is_blind, zero, largest));
    const Id is_negligible =
        apply(OpKind::lt, gap, literal(detail::negligible_score(variant_.dtype)));
    const Id power = apply(OpKind::exp, apply(OpKind::select, is_negligible, lowest, gap));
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

// The call for a command, with every tensor seen as [batch, key head, query head in its group, row,
// column].
class CallBuilder {
 public:
  CallBuilder(const Attention& attention, int threads)
      : attention_(attention),
        dtype_(attention.query.type.dtype),
        heads_{attention.query.type.shape[0], attention.key.type.shape[1],
               attention.query.type.shape[1] / attention.key.type.shape[1]},
        call_{.group = heads_[2],
              .queries = attention.query.type.shape[2],
              .keys = attention.key.type.shape[2],
              .key_width = attention.key.type.shape[3],
              .value_width = attention.value.type.shape[3],
              .causal = attention.causal,
              .window = attention.window,
              .packed = attention.documents.has_value(),
              .backward = attention.d_output.has_value()} {
    tensors_.fill(View::counter(Shape(kRank, 1), Strides(kRank)));
    set(Tensor::query, attention.query);
    set(Tensor::key, attention.key);
    set(Tensor::value, attention.value);
    set(Tensor::mask, attention.mask);
    set(Tensor::output, call_.backward ? attention.d_output : attention.output);
    set(Tensor::d_query, attention.d_query);
    set(Tensor::d_key, attention.d_key);
    set(Tensor::d_value, attention.d_value);
    call_.heads = loops_over(heads_, tensors_);
    starts_ = share_tiles(call_, threads);
  }

  std::int64_t spill_bytes() const {
    return spill_type(attention_.d_key).bytes() + spill_type(attention_.d_value).bytes();
  }

  void add_tasks(Loader& loader, const std::optional<View>& spills) && {
    const Variant softmax = set_up_softmax(loader.buffers);
    if (spills) {
      Address address = spills->address;
      tensors_[Tensor::d_key_spill] = View::dense(address, spill_type(attention_.d_key));
      address.offset += spill_type(attention_.d_key).bytes();
      tensors_[Tensor::d_value_spill] = View::dense(address, spill_type(attention_.d_value));
    }
    call_.heads = loops_over(heads_, tensors_);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      call_.tensors[i] = tensors_[i].address;
      call_.row_strides[i] = tensors_[i].strides[3];
      call_.column_strides[i] = tensors_[i].strides[4];
    }
    add_kernels(loader, softmax);

    auto task = std::make_unique<AttentionTask>(call_, starts_);
    std::unique_ptr<Task> after = task->spill_task();
    loader.tasks.push_back(std::move(task));
    if (after) loader.tasks.push_back(std::move(after));
  }

 private:
  static constexpr int kRank = 5;

  void set(Tensor tensor, std::optional<View> view) {
    if (!view) return;
    Shape& shape = view->type.shape;
    const std::int64_t group = shape[1] / heads_[1];
    view->strides.insert(view->strides.begin() + 1, view->strides[1] * group);
    shape[1] = group;
    shape.insert(shape.begin() + 1, heads_[1]);
    tensors_[tensor] = *std::move(view);
  }

  // One term of a key head's gradient for each part but the first.
  ir::Type spill_type(const std::optional<View>& gradient) const {
    const std::int64_t terms = has_spills(call_, starts_) ? std::ssize(starts_) - 2 : 0;
    return {dtype_, {1, 1, 1, terms * call_.keys, gradient ? gradient->type.shape.back() : 0}};
  }

  Variant set_up_softmax(CommandBuilder& buffers) {
    const Shape scores{heads_[0], heads_[1] * heads_[2], call_.queries, call_.keys};
    if (std::max(call_.queries, call_.keys) > std::numeric_limits<std::int32_t>::max()) {
      fail("attention takes fewer than 2^31 queries and keys, not {}", to_string(scores));
    }
    const auto set_constant = [&](Tensor tensor, DType dtype, double value) {
      tensors_[tensor] = buffers.constant({dtype, Shape(kRank, 1)}, value);
    };
    const double rate = attention_.dropout;
    Variant variant{.dtype = dtype_,
                    .causal = call_.causal,
                    .window = call_.window > 0,
                    .packed = call_.packed,
                    .dropout = rate > 0,
                    .backward = call_.backward};
    set_constant(Tensor::scale, dtype_, attention_.scale);
    set(Tensor::position, View::counter(scores, {0, 0, 0, 1}));
    set(Tensor::last_seen, View::counter(scores, {0, 0, 1, 0}, call_.keys - call_.queries));
    set(Tensor::first_seen,
        View::counter(scores, {0, 0, 1, 0}, call_.keys - call_.queries - call_.window + 1));
    if (const std::optional<View>& documents = attention_.documents) {
      set(Tensor::key_document, documents->broadcast(scores));
      set(Tensor::query_document, documents->transposed({0, 1, 3, 2}).broadcast(scores));
    }
    if (attention_.mask) variant.mask = attention_.mask->type.dtype;
    if (variant.dropout) {
      set_constant(Tensor::dropout_rate, DType::f32, rate);
      set_constant(Tensor::dropout_scale, dtype_, rate < 1 ? 1 / (1 - rate) : 0);
      set(Tensor::element,
          View::counter(scores, contiguous_strides(scores), attention_.first_score));
      tensors_[Tensor::random_key].address = attention_.random_key->address;
    }
    return variant;
  }

  void add_kernels(Loader& loader, const Variant& softmax) {
    // The steps from query to query that the kernels will see.
    auto strides = call_.row_strides;
    for (const Tensor tensor : {Tensor::scores, Tensor::d_scores, Tensor::norm, Tensor::mean})
      strides[tensor] = static_cast<std::int64_t>(size_of(dtype_));
    if (strides[Tensor::mask] != 0)
      call_.packed_mask_bytes = strides[Tensor::mask] = tensors_[Tensor::mask].element_bytes();
    const auto add_kernel = [&](Kernel kernel) {
      return loader.kernels.add(
          loop_kernel_source(std::move(kernel), Vectors::outer, strides, loader.target));
    };
    call_.exponentiate = add_kernel(Softmax(softmax).exponentiate());
    call_.normalize = add_kernel(Softmax(softmax).normalize());
    call_.score_tiles = add_tiles(loader, dtype_, AttentionCall::kTileQueries, /*exact=*/false);
    call_.value_tiles = add_tiles(loader, dtype_, call_.value_width, /*exact=*/true);
    if (call_.backward)
      call_.key_tiles = add_tiles(loader, dtype_, call_.key_width, /*exact=*/true);
  }

  const Attention& attention_;
  DType dtype_;
  Shape heads_;
  AttentionCall call_;
  std::array<View, Tensor::tensor_count> tensors_;
  std::vector<std::int64_t> starts_;
};

}  // namespace

void legalize_attention(CommandBuilder& out, Command command, const Setting& setting) {
  auto& attention = std::get<Attention>(command.operation);
  const auto make_rows_dense = [&](View& view) {
    if (view.strides.back() != view.element_bytes()) view = out.copied(view);
  };
  for (View* view : {&attention.query, &attention.key, &attention.value}) make_rows_dense(*view);
  if (attention.d_output) make_rows_dense(*attention.d_output);
  const std::int64_t spills = CallBuilder(attention, setting.threads).spill_bytes();
  if (spills > 0) out.add_scratch(command, spills);
  out.add(std::move(command));
}

void load(Loader& loader, Command& command, const Attention& attention) {
  CallBuilder(attention, loader.setting.threads).add_tasks(loader, command.scratch);
}

}  // namespace gradatim::cpu
