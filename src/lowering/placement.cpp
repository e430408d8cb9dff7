#include "lowering/placement.h"

#include <algorithm>

namespace gradatim::lowering {

using ir::Op;
using ir::OpKind;
using ir::Value;

namespace {

Value behind_reshapes(const ir::Graph& graph, Value value) {
  for (const Op* op = graph.producer(value); op != nullptr && op->kind == OpKind::reshape;
       op = graph.producer(value)) {
    value = op->operands[0];
  }
  return value;
}

}  // namespace

Placement::Placement(const ir::Graph& graph, CommandBuilder& out, Ports ports)
    : graph_(graph),
      out_(out),
      views_(graph.value_count()),
      is_placed_(graph.value_count()),
      outputs_(std::move(ports.outputs)),
      destinations_(graph.value_count()),
      value_last_read_(graph.value_count(), -1) {
  find_last_reads();
  find_destinations();
  if (!ports.guards_inputs) last_check_ = -1;
  for (std::size_t i = 0; i < ports.inputs.size(); ++i) bind(graph.inputs()[i], ports.inputs[i]);
}

void Placement::find_last_reads() {
  const int end = static_cast<int>(graph_.ops().size());
  const auto read = [&](Value value, int when) {
    value_last_read_[value] = std::max(value_last_read_[value], when);
  };
  // An input that is an output is copied before any op runs.
  for (const Value output : graph_.outputs()) read(output, graph_.position(output) < 0 ? -1 : end);
  for (int position = end - 1; position >= 0; --position) {
    const Op& op = graph_.ops()[position];
    if (op.kind == OpKind::store) {
      read(op.operands[1], end);
    } else if (is_alias(op.kind)) {
      for (std::size_t i = 0; i < op.operands.size(); ++i) {
        // No op has the parts of a stack among its operands, so none may count as their last
        // reader.
        read(op.operands[i],
             value_last_read_[alias_of(op, i)] + (op.kind == OpKind::stack ? 1 : 0));
      }
    } else {
      for (const Value operand : op.operands) read(operand, position);
    }
    if (may_fail(op)) last_check_ = std::max(last_check_, position);
  }
}

// The first wish for a value wins.
void Placement::want(Value value, const Destination& destination) {
  value = behind_reshapes(graph_, value);
  if (destinations_[value].kind == Destination::Kind::none) destinations_[value] = destination;
}

void Placement::find_destinations() {
  using enum Destination::Kind;
  for (const Op& op : graph_.ops()) {
    if (op.kind == OpKind::store) want(op.operands[1], {input, op.operands[0]});
  }
  for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
    want(graph_.outputs()[i], {Destination::Kind::output, i});
  }
  for (const Op& op : graph_.ops()) {
    if (op.kind == OpKind::concat) want_parts_in(op);
  }
}

// A part that lies in a concat keeps all of it alive. So if the parts that are read after the
// concat's last use are a small share of it, they get buffers of their own, and are copied.
void Placement::want_parts_in(const Op& concat) {
  constexpr std::int64_t kSmallShare = 8;
  const auto outlives = [&](Value part) {
    const Value made = behind_reshapes(graph_, part);
    const Op* maker = graph_.producer(made);
    return maker != nullptr && !is_alias(maker->kind) && maker->kind != OpKind::constant &&
           value_last_read_[made] > value_last_read_[concat.result()];
  };
  std::int64_t outliving = 0;
  for (const Value part : concat.operands)
    outliving += outlives(part) ? graph_.type(part).bytes() : 0;
  const bool keeps_apart = outliving * kSmallShare < graph_.type(concat.result()).bytes() &&
                           destinations_[concat.result()].kind == Destination::Kind::none;
  std::int64_t start = 0;
  for (const Value part : concat.operands) {
    if (!keeps_apart || !outlives(part))
      want(part, {Destination::Kind::concat, concat.result(), part, start});
    start += graph_.type(part).shape[concat.attributes.integer("axis")];
  }
}

int& Placement::last_read(const View& view) {
  const int buffer = view.address.buffer;
  if (buffer >= std::ssize(buffer_last_read_)) buffer_last_read_.resize(buffer + 1, -1);
  return buffer_last_read_[buffer];
}

void Placement::bind(Value value, View view) {
  int& last = last_read(view);
  last = std::max(last, value_last_read_[value]);
  views_[value] = std::move(view);
  is_placed_[value] = true;
}

const View& Placement::place(Value result, std::span<const Value> overwritable) {
  if (is_placed_[result]) return views_[result];
  const ir::Type& type = graph_.type(result);
  std::optional<View> chosen = at_destination(result, overwritable);
  for (const Value operand : overwritable) {
    if (chosen || views_[operand].type.shape != type.shape) continue;
    const View there = View::dense(views_[operand].address, type);
    if (out_.is_whole_temporary(there) && views_[operand].coincides_with(there) &&
        may_overwrite(there, result, overwritable)) {
      chosen = there;
    }
  }
  bind(result, chosen ? *std::move(chosen) : out_.temporary(type));
  return views_[result];
}

std::optional<View> Placement::at_destination(Value value, std::span<const Value> overwritable) {
  const Destination& destination = destinations_[value];
  switch (destination.kind) {
    case Destination::Kind::none: break;
    case Destination::Kind::output: return fitted(outputs_[destination.target], value);
    case Destination::Kind::concat: return fitted(in_concat(destination), value);
    case Destination::Kind::input: {
      std::optional<View> there = fitted(views_[destination.target], value);
      // The parts of a concat are written before its position.
      if (there && graph_.producer(value)->kind != OpKind::concat &&
          graph_.position(value) > last_check_ && may_overwrite(*there, value, overwritable)) {
        return there;
      }
    }
  }
  return std::nullopt;
}

// `there` in the shape of the value, if its op can write that.
std::optional<View> Placement::fitted(const View& there, Value value) const {
  std::optional<View> view = there.reshaped(graph_.type(value).shape);
  if (!view || view->is_dense()) return view;
  const Op& op = *graph_.producer(value);
  const OpKind maker = op.kind;
  const bool has_dense_rows = view->strides.back() == view->element_bytes();
  const bool can_write = maker == OpKind::fusion || maker == OpKind::concat ||
                         op.attributes.find("on_chip") != nullptr ||
                         (has_dense_rows && (maker == OpKind::contract || is_loop(maker)));
  return can_write ? view : std::nullopt;
}

View Placement::in_concat(const Destination& destination) {
  // Concats of concats are placed from the outside in, so that this recurses only once.
  std::vector<Value> waiting;
  for (Value next = destination.target; !is_placed_[next]; next = destinations_[next].target) {
    waiting.push_back(next);
    if (destinations_[next].kind != Destination::Kind::concat) break;
  }
  for (; !waiting.empty(); waiting.pop_back()) place(waiting.back());

  const std::int64_t axis = graph_.producer(destination.target)->attributes.integer("axis");
  return views_[destination.target].sliced(axis, destination.start,
                                           graph_.type(destination.part).shape[axis], 1);
}

bool Placement::may_overwrite(const View& view, Value result,
                              std::span<const Value> overwritable) const {
  if (buffer_last_read_[view.address.buffer] > graph_.position(result)) return false;
  const ir::Values& operands = graph_.producer(result)->operands;
  return std::ranges::all_of(operands, [&](Value operand) {
    return views_[operand].address.buffer != view.address.buffer ||
           (views_[operand].coincides_with(view) &&
            std::ranges::count(operands, operand) == std::ranges::count(overwritable, operand));
  });
}

}  // namespace gradatim::lowering
