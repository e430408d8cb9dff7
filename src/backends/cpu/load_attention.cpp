#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cpu/codegen/loop_kernel.h"
#include "backends/cpu/load_products.h"
#include "backends/cpu/runtime/attention_task.h"
#include "backends/cpu/runtime/dnnl_microkernel.h"
#include "backends/cpu/softmax_kernels.h"
#include "base/error.h"

namespace gradatim::cpu {
namespace {

using lowering::Attention;
using Tensor = AttentionCall::Tensor;

// oneDNN pays only for products of about this many queries and keys, and of a quarter of this
// width.
constexpr std::int64_t kLeastForBf16 = 64;

bool multiplies_bf16(const Attention& attention) {
  const Shape& queries = attention.query.type.shape;
  const Shape& values = attention.value.type.shape;
  return attention.may_round && has_bf16_products() &&
         std::min({queries[2], values[2], 4 * queries[3], 4 * values[3]}) >= kLeastForBf16;
}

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
              .element_bytes = attention.query.element_bytes(),
              .queries = attention.query.type.shape[2],
              .keys = attention.key.type.shape[2],
              .key_width = attention.key.type.shape[3],
              .value_width = attention.value.type.shape[3],
              .causal = attention.causal,
              .window = attention.window,
              .packed = attention.documents.has_value(),
              .backward = attention.d_output.has_value()} {
    choose_blocks();
    tensors_.fill(View::counter(Shape(kRank, 1), Strides(kRank)));
    set(Tensor::query, attention.query);
    set(Tensor::key, attention.key);
    set(Tensor::value, attention.value);
    set(Tensor::mask, attention.mask);
    set(Tensor::output, call_.backward ? attention.d_output : attention.output);
    set(Tensor::shift, attention.shift);
    set(Tensor::norm, attention.norm);
    set(Tensor::mean, attention.mean);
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
    const SoftmaxVariant softmax = set_up_softmax(loader.buffers);
    if (spills) {
      Address address = spills->address;
      if (attention_.d_key)
        tensors_[Tensor::d_key_spill] = View::dense(address, spill_type(attention_.d_key));
      address.offset += spill_type(attention_.d_key).bytes();
      if (attention_.d_value)
        tensors_[Tensor::d_value_spill] = View::dense(address, spill_type(attention_.d_value));
    }
    call_.heads = loops_over(heads_, tensors_);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      call_.tensors[i] = tensors_[i].address;
      call_.row_strides[i] = tensors_[i].strides[3];
      call_.column_strides[i] = tensors_[i].strides[4];
    }
    add_softmax(loader, softmax);
    add_products(loader);
    std::ranges::move(make_attention_tasks(call_, starts_), std::back_inserter(loader.tasks));
  }

 private:
  static constexpr int kRank = 5;

  // oneDNN needs larger blocks than tiles do, but those waste more above a causal diagonal.
  void choose_blocks() {
    constexpr std::int64_t kLongKeys = 2048;
    const bool is_bf16 = multiplies_bf16(attention_);
    const bool wastes_little = !call_.causal || (call_.keys >= kLongKeys && call_.window == 0);
    call_.tile_queries = is_bf16 ? 128 : 64;
    call_.chunk_keys = is_bf16 && wastes_little ? 256 : 128;
  }

  void set(Tensor tensor, std::optional<View> view) {
    if (!view) return;
    Shape& shape = view->type.shape;
    const std::int64_t group = shape[1] / heads_[1];
    view->strides.insert(view->strides.begin() + 1, view->strides[1] * group);
    shape[1] = group;
    shape.insert(shape.begin() + 1, heads_[1]);
    // The stride of a single column may be anything.
    if (tensor >= Tensor::query) view->strides.back() = view->element_bytes();
    tensors_[tensor] = *std::move(view);
  }

  // One term of a key head's gradient for each part but the first.
  ir::Type spill_type(const Boxed<View>& gradient) const {
    const std::int64_t terms = has_spills(call_, starts_) ? std::ssize(starts_) - 2 : 0;
    return {dtype_, {1, 1, 1, terms * call_.keys, gradient ? gradient->type.shape.back() : 0}};
  }

  SoftmaxVariant set_up_softmax(CommandBuilder& buffers) {
    const Shape scores{heads_[0], heads_[1] * heads_[2], call_.queries, call_.keys};
    if (std::max(call_.queries, call_.keys) > std::numeric_limits<std::int32_t>::max()) {
      fail("attention takes fewer than 2^31 queries and keys, not {}", to_string(scores));
    }
    const auto set_constant = [&](Tensor tensor, DType dtype, double value) {
      tensors_[tensor] = buffers.constant({dtype, Shape(kRank, 1)}, value);
    };
    const double rate = attention_.dropout;
    SoftmaxVariant variant{.dtype = dtype_,
                           .causal = call_.causal,
                           .window = call_.window > 0,
                           .packed = call_.packed,
                           .dropout = rate > 0,
                           .backward = call_.backward,
                           .has_statistics = call_.backward && attention_.shift.has_value()};
    set_constant(Tensor::scale, dtype_, attention_.scale);
    set(Tensor::position, View::counter(scores, {0, 0, 0, 1}));
    set(Tensor::last_seen, View::counter(scores, {0, 0, 1, 0}, call_.keys - call_.queries));
    set(Tensor::first_seen,
        View::counter(scores, {0, 0, 1, 0}, call_.keys - call_.queries - call_.window + 1));
    if (const Boxed<View>& documents = attention_.documents) {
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

  void add_softmax(Loader& loader, SoftmaxVariant softmax) {
    // The steps from query to query that the kernels will see.
    auto strides = call_.row_strides;
    for (int tensor = Tensor::shift; tensor <= Tensor::d_scores; ++tensor) {
      if (!call_.has(static_cast<Tensor>(tensor))) strides[tensor] = call_.element_bytes;
    }
    if (softmax.mask) softmax.mask_in_memory = *softmax.mask;
    if (strides[Tensor::mask] != 0) {
      const std::int64_t from_key_to_key = call_.column_strides[Tensor::mask];
      const bool along_keys = from_key_to_key != 0 && from_key_to_key <= strides[Tensor::mask];
      call_.of_mask = add_packer(loader, Side::right, along_keys, *softmax.mask, dtype_);
      softmax.mask_in_memory = dtype_;
      strides[Tensor::mask] = call_.element_bytes;
    }
    const auto add = [&](lowering::Kernel kernel, Vectors vectors,
                         std::span<const std::int64_t> steps) {
      return loader.kernels.add(
          loop_kernel_source(std::move(kernel), vectors, steps, loader.target));
    };
    if (!softmax.has_statistics)
      call_.exponentiate = add(exponentiate_kernel(softmax), Vectors::outer, strides);
    if (call_.backward) {
      call_.differentiate = add(differentiate_kernel(softmax), Vectors::outer, strides);
    } else {
      call_.rescale = add(rescale_kernel(dtype_), Vectors::inner, Strides{call_.element_bytes, 0});
    }
  }

  void add_products(Loader& loader) {
    const bool is_bf16 = multiplies_bf16(attention_);
    const auto packer = [&](Side side, bool along_depth) {
      return add_packer(loader, side, along_depth, dtype_, is_bf16 ? DType::bf16 : dtype_);
    };
    call_.right_transposed = packer(Side::right, true);
    // One tile reads the keys and values only once.
    if (is_bf16 || call_.tiles_per_head() > 1) {
      call_.left = packer(Side::left, true);
      call_.right = packer(Side::right, false);
    }
    if (is_bf16) {
      call_.left_transposed = packer(Side::left, false);
      call_.of_scores = call_.of_keys = call_.of_values = add_bf16_microkernel(loader);
      return;
    }
    const auto tiles = [&](std::int64_t columns, bool exact) {
      return add_tiles(loader, Tile::choose(dtype_, columns, loader.target), columns, exact);
    };
    // Most lengths share one kernel. Generating text has very few queries.
    const std::int64_t few = loader.target.lanes / 2;
    call_.of_scores = tiles(call_.queries <= few ? few : call_.tile_queries, /*exact=*/false);
    call_.of_values = tiles(call_.value_width, /*exact=*/true);
    if (call_.backward) call_.of_keys = tiles(call_.key_width, /*exact=*/true);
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
  if (multiplies_bf16(attention)) command.name += " (oneDNN)";
}

}  // namespace gradatim::cpu
