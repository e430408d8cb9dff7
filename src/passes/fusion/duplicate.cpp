#include "passes/fusion/duplicate.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <ranges>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpClass;
using ir::OpKind;
using ir::Value;

class Duplicator {
 public:
  explicit Duplicator(const ir::Graph& graph)
      : graph_(graph), out_(graph), uses_(count_uses(graph)), in_memory_(graph.value_count()) {
    for (const Value input : graph.inputs()) in_memory_[input] = true;
    for (const Value output : graph.outputs()) in_memory_[behind_views(graph, output)] = true;
    for (const Op& op : graph.ops()) {
      const bool is_fusible = info(op.kind).op_class != OpClass::other;
      for (const Value result : op.results) in_memory_[result] = in_memory_[result] || !is_fusible;
      for (const Value operand : op.operands) {
        const Value source = behind_views(graph, operand);
        if (!is_fusible || is_saved_for(op, source)) in_memory_[source] = true;
      }
    }
  }

  ir::Graph run() && {
    for (const Op& old : graph_.ops()) {
      Op op = out_.translate(old);
      const OpClass op_class = info(op.kind).op_class;
      if (op_class == OpClass::pointwise || op_class == OpClass::reduction) {
        for (std::size_t i = 0; i < op.operands.size(); ++i) {
          const bool repeats = i > 0 && old.operands[i] == old.operands[0];
          op.operands[i] = repeats ? op.operands[0] : own_copy(old.operands[i], old);
        }
      }
      out_.replace(old, std::move(op));
    }
    return out_.finish();
  }

 private:
  bool is_saved_for(const Op& reader, Value value) const {
    const Op* op = graph_.producer(value);
    return op != nullptr && op->origin.phase == Phase::forward &&
           reader.origin.phase != Phase::forward;
  }

  bool is_cheap(Value value) const {
    constexpr std::array kCheap = {OpKind::convert, OpKind::neg, OpKind::add, OpKind::sub,
                                   OpKind::mul};
    const Op* op = graph_.producer(value);
    if (in_memory_[value] || std::ranges::count(kCheap, op->kind) == 0) return false;
    const auto is_tensor = [&](Value operand) {
      const Op* source = graph_.producer(operand);
      return source == nullptr ||
             (source->kind != OpKind::constant && source->kind != OpKind::broadcast);
    };
    if (std::ranges::count_if(op->operands, is_tensor) != 1) return false;
    const Value tensor = *std::ranges::find_if(op->operands, is_tensor);
    return in_memory_[behind_views(graph_, tensor)] &&
           graph_.type(tensor).bytes() <= graph_.type(value).bytes();
  }

  // If `value` is a broadcast of the positions along one axis, an iota of its whole shape.
  std::optional<Op> as_iota(Value value) const {
    const Op* broadcast = graph_.producer(value);
    if (broadcast == nullptr || broadcast->kind != OpKind::broadcast) return {};
    const Op* source = graph_.producer(broadcast->operands[0]);
    while (source != nullptr && source->kind == OpKind::reshape)
      source = graph_.producer(source->operands[0]);
    if (source == nullptr || source->kind != OpKind::iota) return {};
    const Shape& shape = graph_.type(broadcast->operands[0]).shape;
    const std::int64_t extent =
        graph_.type(source->result()).shape[source->attributes.integer("axis")];
    const auto axis = std::ranges::find(shape, extent);
    if (extent <= 1 || extent != numel(shape) || axis == shape.end()) return {};
    Op iota = *source;
    iota.attributes.set("axis", std::int64_t{axis - shape.begin()});
    iota.attributes.set("shape", graph_.type(value).shape);
    return iota;
  }

  Value own_copy(Value value, const Op& reader) {
    if (std::optional<Op> iota = as_iota(value)) {
      iota->origin = reader.origin;
      return out_.graph().add(*std::move(iota)).result();
    }
    const Value source = behind_views(graph_, value);
    if (!is_cheap(source) || (source == value && uses_[value] == 1)) return out_[value];
    Op copy = out_.translate(*graph_.producer(source));
    if (source != value) {
      if (copy.kind != OpKind::convert) return out_[value];
      copy.operands[0] = unconverted(value, copy.operands[0]);
    }
    return out_.graph().add(std::move(copy)).result();
  }

  // The views that lead from a conversion to `value`, taken of that conversion's operand. Readers
  // share them, which tells fusion that they read the same memory.
  Value unconverted(Value value, Value operand) {
    std::vector<const Op*> views;
    for (; graph_.producer(value)->kind != OpKind::convert; value = views.back()->operands[0])
      views.push_back(graph_.producer(value));
    for (const Op* view : std::views::reverse(views)) {
      const auto [entry, is_new] = unconverted_.try_emplace(view->result());
      if (is_new)
        entry->second =
            Builder(out_.graph(), view->origin).add(view->kind, {operand}, view->attributes);
      operand = entry->second;
    }
    return operand;
  }

  const ir::Graph& graph_;
  Rewriter out_;
  std::vector<int> uses_;
  // Whether a value is in memory however the graph is fused.
  std::vector<bool> in_memory_;
  std::map<Value, Value> unconverted_;
};

}  // namespace

ir::Graph duplicate_cheap_ops(const ir::Graph& graph) { return Duplicator(graph).run(); }

}  // namespace gradatim::passes
