#include "fuzz/shrink.h"

#include <algorithm>
#include <optional>

namespace gradatim::oracle {
namespace {

using ir::Value;

// What to keep of a trial. All that this does not need is left out.
struct Edit {
  std::vector<Value> outputs;
  // Positions of stores.
  std::vector<int> stores;
  // A value that is no longer computed. `substitute` takes its place, or else a new input that
  // holds the same data.
  Value removed = ir::kNoValue;
  Value substitute = ir::kNoValue;
};

std::vector<ir::Array> all_values(const Trial& trial) {
  Trial everything = trial;
  std::vector<Value> values(trial.graph.value_count());
  for (Value value = 0; value < std::ssize(values); ++value) values[value] = value;
  everything.graph.set_outputs(values);
  return run_interpreted(everything);
}

// Which ops and which values an edit needs.
struct Needed {
  std::vector<bool> ops;
  std::vector<bool> values;
};

Needed find_needed(const ir::Graph& graph, const Edit& edit) {
  Needed needed{std::vector<bool>(graph.ops().size()), std::vector<bool>(graph.value_count())};
  const auto need = [&](Value value) {
    if (value == edit.removed && edit.substitute != ir::kNoValue) value = edit.substitute;
    needed.values[value] = true;
    if (value != edit.removed && graph.position(value) >= 0) {
      needed.ops[graph.position(value)] = true;
    }
  };
  std::ranges::for_each(edit.outputs, need);
  for (const int store : edit.stores) needed.ops[store] = true;
  for (std::size_t i = graph.ops().size(); i-- > 0;) {
    if (needed.ops[i]) std::ranges::for_each(graph.ops()[i].operands, need);
  }
  return needed;
}

Trial apply_edit(const ir::Graph& graph, const std::vector<ir::Array>& data, const Edit& edit) {
  const Needed needed = find_needed(graph, edit);
  Trial result;
  std::vector<Value> renamed(graph.value_count(), ir::kNoValue);
  for (Value value = 0; value < graph.value_count(); ++value) {
    if (needed.values[value] && (graph.position(value) < 0 || value == edit.removed)) {
      renamed[value] = result.graph.add_input(graph.type(value));
      result.inputs.push_back(data[value]);
    }
  }
  const auto rename = [&](std::vector<Value> values) {
    for (Value& value : values) {
      const bool substituted = value == edit.removed && edit.substitute != ir::kNoValue;
      value = renamed[substituted ? edit.substitute : value];
    }
    return values;
  };
  for (std::size_t i = 0; i < graph.ops().size(); ++i) {
    if (!needed.ops[i]) continue;
    const ir::Op& op = graph.ops()[i];
    const ir::Op& added =
        result.graph.add({op.kind, rename(op.operands), op.attributes, op.origin, op.body});
    for (std::size_t r = 0; r < op.results.size(); ++r) {
      if (op.results[r] != edit.removed) renamed[op.results[r]] = added.results[r];
    }
  }
  result.graph.set_outputs(rename(edit.outputs));
  return result;
}

// The boldest first.
std::vector<Edit> possible_edits(const ir::Graph& graph) {
  Edit whole{.outputs = graph.outputs()};
  for (int i = 0; i < std::ssize(graph.ops()); ++i) {
    if (graph.ops()[i].kind == ir::OpKind::store) whole.stores.push_back(i);
  }
  std::vector<Edit> edits;
  for (const Value output : whole.outputs) edits.push_back({.outputs = {output}});
  for (std::size_t i = 0; i < whole.outputs.size(); ++i) {
    std::vector<Value>& outputs = edits.emplace_back(whole).outputs;
    outputs.erase(outputs.begin() + i);
  }
  for (const int store : whole.stores) std::erase(edits.emplace_back(whole).stores, store);
  for (const ir::Op& op : graph.ops()) {
    for (const Value value : op.results) edits.push_back({.outputs = {value}});
  }
  for (Value value = graph.value_count(); value-- > 0;) {
    const ir::Op* op = graph.producer(value);
    if (op == nullptr) continue;
    edits.push_back({whole.outputs, whole.stores, value});
    for (const Value operand : op->operands) {
      if (graph.type(operand) != graph.type(value)) continue;
      edits.push_back({whole.outputs, whole.stores, value, operand});
    }
  }
  return edits;
}

std::size_t size(const Trial& trial) {
  return trial.graph.ops().size() + trial.graph.outputs().size();
}

// A substitution can put an index out of range.
bool is_valid(const Trial& trial) {
  try {
    run_interpreted(trial);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::optional<Trial> shrink_once(const Trial& trial,
                                 const std::function<bool(const Trial&)>& fails) {
  const std::vector<ir::Array> data = all_values(trial);
  for (const Edit& edit : possible_edits(trial.graph)) {
    Trial candidate = apply_edit(trial.graph, data, edit);
    if (size(candidate) < size(trial) && is_valid(candidate) && fails(candidate)) return candidate;
  }
  return std::nullopt;
}

}  // namespace

Trial shrink(Trial trial, const std::function<bool(const Trial&)>& fails) {
  while (std::optional<Trial> smaller = shrink_once(trial, fails)) trial = *std::move(smaller);
  return trial;
}

}  // namespace gradatim::oracle
