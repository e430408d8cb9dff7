#include "backends/cuda/passes/attention.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "backends/cuda/passes/attention_bodies.h"
#include "backends/cuda/passes/attention_workspace.h"
#include "base/dtype.h"
#include "passes/composites/accumulate.h"
#include "passes/core/cost.h"
#include "passes/core/rewriter.h"
#include "passes/pipeline.h"
#include "passes/simplify/dead_code.h"
#include "passes/simplify/simplify.h"
#include "tensor/composite.h"
#include "tensor/context.h"

namespace gradatim::cuda {
namespace {

using ir::OpKind;
using ir::Value;
using Values = std::vector<Value>;

bool is_named(const ir::Op& op, std::initializer_list<std::string_view> names) {
  return op.kind == OpKind::composite && std::ranges::count(names, op.attributes.text("name")) > 0;
}

// What the front end's checks allow from compute capability 8.0 on, in both directions.
bool cudnn_supports(const ir::Attention& settings, const AttentionSizes& sizes, DType dtype) {
  const auto is_good_width = [](std::int64_t width) { return width % 8 == 0 && width <= 128; };
  // The batch and the heads are axes of a kernel's grid.
  constexpr std::int64_t kMaxGridExtent = 65535;
  // Its dropout draws other numbers than ours, and with documents its gradient does not repeat its
  // bits on every card. Its kernels may scale the scores only after they have found the largest.
  return is_half(dtype) && !settings.masked && !settings.packed && settings.dropout == 0 &&
         std::isnormal(static_cast<float>(settings.scale)) && settings.scale > 0 &&
         is_good_width(sizes.key_width) && is_good_width(sizes.value_width) &&
         std::min(sizes.queries, sizes.keys) > 1 &&
         (!settings.causal || sizes.queries <= sizes.keys) &&
         std::max(sizes.batch, sizes.heads) <= kMaxGridExtent;
}

std::int64_t queries_per_chunk(const ir::Attention& settings, const AttentionSizes& sizes,
                               std::int64_t max_scores) {
  // Shorter chunks make poor products, and more of them take too long to compile.
  constexpr std::int64_t kGoodRows = 128;
  constexpr std::int64_t kMaxChunks = 128;
  // A causal mask hides half of the scores. With this many chunks, 7/16 are never computed.
  constexpr std::int64_t kCausalChunks = 8;
  constexpr std::int64_t kRowMultiple = 8;

  std::int64_t rows = max_scores / (sizes.batch * sizes.heads * sizes.keys);
  if (settings.causal) rows = std::min(rows, std::max(sizes.queries / kCausalChunks, kGoodRows));
  if (rows >= sizes.queries) return sizes.queries;
  rows = std::max(rows / kRowMultiple * kRowMultiple, ceil_div(sizes.queries, kMaxChunks));
  return round_up(rows, kRowMultiple);
}

// Adds what stands for one `attention` or `attention_grad`, whose operands are already in `graph`.
class AttentionSelector {
 public:
  AttentionSelector(ir::Graph& graph, ir::Op op)
      : graph_(graph),
        out_(graph, op.origin),
        op_(std::move(op)),
        settings_(ir::Attention::of(op_.attributes)),
        sizes_(AttentionSizes::of(graph.type(op_.operands[0]).shape,
                                  graph.type(op_.operands[2]).shape)),
        is_gradient_(is_named(op_, {"attention_grad"})) {}

  Values add(std::int64_t max_scores) {
    const DType dtype = narrow_operands();
    if (!cudnn_supports(settings_, sizes_, dtype)) return add_chunks(max_scores);
    if (!is_gradient_) return {widened(add_forward()[0])};
    const bool fits = backward_workspace(largest_backward_call(sizes_)) <= kMaxAttentionWorkspace;
    return fits ? add_backward() : add_chunks(max_scores);
  }

 private:
  // Returns the dtype that the queries, keys, values and any cotangent then have.
  DType narrow_operands() {
    const auto inputs = std::span(op_.operands).first(ir::Attention::kInputs);
    const std::optional<DType> half = std::exchange(settings_.half, std::nullopt);
    if (!half) return graph_.type(inputs[0]).dtype;
    for (Value& input : inputs) input = narrowed(input, *half);
    if (is_gradient_) op_.operands.back() = narrowed(op_.operands.back(), *half);
    return *half;
  }

  bool was_converted_from(Value x, DType dtype) const {
    const ir::Op* op = graph_.producer(passes::behind_views(graph_, x));
    return op != nullptr && op->kind == OpKind::convert &&
           graph_.type(op->operands[0]).dtype == dtype;
  }

  // Converts before the views, so that the elements keep their order in memory. But nothing is
  // converted only to be sliced away.
  Value narrowed(Value x, DType dtype) {
    const bool was_widened = was_converted_from(x, dtype);
    std::vector<ir::Op> views;
    for (; passes::behind_views(graph_, x) != x; x = views.back().operands[0]) {
      if (!was_widened && graph_.producer(x)->kind == OpKind::slice) break;
      views.push_back(*graph_.producer(x));
    }
    x = was_widened ? graph_.producer(x)->operands[0]
                    : out_.add(OpKind::convert, {x}, {{"dtype", dtype}});
    for (const ir::Op& view : views | std::views::reverse)
      x = out_.add(view.kind, {x}, view.attributes);
    return x;
  }

  Value widened(Value x) { return out_.add(OpKind::convert, {x}, {{"dtype", DType::f32}}); }

  Values add_forward() {
    return add_composite(settings_.attributes("attention_forward"), inputs(),
                         std::bind_front(attention_forward, settings_));
  }

  Values add_backward() {
    Values operands = inputs();
    std::ranges::copy(add_forward(), std::back_inserter(operands));
    operands.push_back(op_.operands.back());
    const Values all = add_composite(settings_.attributes("attention_backward"), operands,
                                     std::bind_front(attention_backward, settings_));
    Values gradients;
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (op_.attributes.integers("wanted")[i] != 0) gradients.push_back(widened(all[i]));
    }
    return gradients;
  }

  Values add_chunks(std::int64_t max_scores) {
    const std::int64_t rows = queries_per_chunk(settings_, sizes_, max_scores);
    ir::Attributes attributes =
        settings_.attributes(is_gradient_ ? "attention_chunks_grad" : "attention_chunks");
    attributes.set("rows", rows);
    attributes.set(passes::kInlinedLater, std::int64_t{1});
    if (!is_gradient_) {
      return add_composite(attributes, op_.operands,
                           std::bind_front(chunked_attention, settings_, rows));
    }
    const ir::Integers& wanted = op_.attributes.integers("wanted");
    attributes.set("wanted", wanted);
    return add_composite(attributes, op_.operands,
                         std::bind_front(chunked_attention_gradient, settings_, rows, wanted));
  }

  Values inputs() const {
    return {op_.operands.begin(), op_.operands.begin() + ir::Attention::kInputs};
  }

  Values add_composite(const ir::Attributes& attributes, const Values& operands,
                       const detail::BodyFunction& function) {
    // The caller may be in the middle of recording something else.
    const detail::ContextGuard guard(detail::Context{});
    std::vector<Tensor> placeholders;
    for (const Value operand : operands)
      placeholders.push_back(detail::make_leaf(graph_.type(operand)));
    const Tensor recorded = detail::record_composite(placeholders, attributes, function)[0];
    return graph_
        .add({OpKind::composite, operands, attributes, op_.origin, detail::node_of(recorded).body})
        .results;
  }

  ir::Graph& graph_;
  passes::Builder out_;
  ir::Op op_;
  ir::Attention settings_;
  AttentionSizes sizes_;
  bool is_gradient_;
};

bool is_chunked_attention(const ir::Op& op) {
  return is_named(op, {"attention_chunks", "attention_chunks_grad"});
}

// The passes that a body has missed, as far as they matter to it.
ir::Graph optimize_chunks(const ir::Graph& body) {
  return passes::run(body, {passes::simplify, passes::remove_dead_code, passes::accumulate_products,
                            passes::remove_dead_code});
}

}  // namespace

ir::Graph select_attention(const ir::Graph& graph, std::int64_t max_scores) {
  const auto is_empty = [&](Value value) { return graph.type(value).numel() == 0; };
  passes::Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (is_named(op, {"attention", "attention_grad"}) &&
        std::ranges::none_of(op.operands, is_empty)) {
      out.bind(op, AttentionSelector(out.graph(), out.translate(op)).add(max_scores));
    } else {
      out.keep(op);
    }
  }
  return out.finish();
}

bool is_selected_attention(const ir::Op& op) {
  return is_chunked_attention(op) || is_named(op, {"attention_forward", "attention_backward"});
}

ir::Graph inline_attention_chunks(const ir::Graph& graph) {
  std::map<Hash, ir::Graph> optimized;
  passes::Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (!is_chunked_attention(op)) {
      out.keep(op);
      continue;
    }
    const auto [body, is_new] = optimized.try_emplace(op.body->hash);
    if (is_new) body->second = optimize_chunks(op.body->graph);
    out.bind(op, passes::splice(out.graph(), passes::with_origin(body->second, op.origin),
                                out.translate(op).operands));
  }
  return out.finish();
}

}  // namespace gradatim::cuda
