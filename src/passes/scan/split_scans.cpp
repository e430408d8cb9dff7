#include "passes/scan/split_scans.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/core/rewriter.h"
#include "passes/memory/split.h"
#include "passes/simplify/cse.h"
#include "passes/simplify/dead_code.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

std::optional<std::size_t> position_in(std::span<const Value> list, Value value) {
  const auto found = std::ranges::find(list, value);
  return found == list.end() ? std::nullopt : std::optional<std::size_t>(found - list.begin());
}

// A scan that is being edited. A result that it gains is numbered past the graph's values.
struct Loop {
  ir::Scan scan;
  ir::ScanOutputs results;
};

// One step of a forward scan and the matching step of a backward one, as one graph.
struct Joint {
  // Its inputs are the forward ones, and then those that only the backward scan has. Its outputs
  // are the forward ones that are still wanted, and then the backward ones.
  ir::Graph graph;
  std::size_t forward_inputs = 0;
  std::size_t forward_outputs = 0;
  // The operands of the backward scan's own inputs.
  ir::ScanInputs own;
};

// `kept` are the forward ys that something else reads.
Joint join(const Loop& forward, const ir::Scan& backward, const std::vector<Value>& kept) {
  Joint joint{.own = {.carries = backward.operands.carries}};
  ir::Graph& graph = joint.graph;
  // What each operand is within a step.
  std::map<Value, Value> as_xs;
  std::map<Value, Value> as_const;

  const ir::Scan& first = forward.scan;
  for (const Value input : first.graph().inputs()) graph.add_input(first.graph().type(input));
  ir::ScanInputs given = first.operands.grouped(graph.inputs());
  for (std::size_t i = 0; i < given.xs.size(); ++i) {
    given.xs[i] = as_xs.try_emplace(first.operands.xs[i], given.xs[i]).first->second;
  }
  for (std::size_t i = 0; i < given.consts.size(); ++i) {
    given.consts[i] = as_const.try_emplace(first.operands.consts[i], given.consts[i]).first->second;
  }
  std::vector<Value> inputs = given.all();
  joint.forward_inputs = inputs.size();
  const ir::ScanOutputs yielded = first.grouped(splice(graph, first.graph(), inputs));
  for (std::size_t i = 0; i < yielded.ys.size(); ++i)
    as_xs.emplace(forward.results.ys[i], yielded.ys[i]);

  std::vector<Value> outputs = yielded.carries;
  for (const Value y : kept) outputs.push_back(as_xs.at(y));
  joint.forward_outputs = outputs.size();

  inputs.clear();
  const auto new_input = [&] {
    return graph.add_input(backward.graph().type(backward.graph().inputs()[inputs.size()]));
  };
  const auto bind = [&](Value operand, std::map<Value, Value>& known, std::vector<Value>& own) {
    if (!known.contains(operand)) known.emplace(own.emplace_back(operand), new_input());
    inputs.push_back(known.at(operand));
  };
  while (inputs.size() < backward.operands.carries.size()) inputs.push_back(new_input());
  for (const Value xs : backward.operands.xs) bind(xs, as_xs, joint.own.xs);
  for (const Value fixed : backward.operands.consts) bind(fixed, as_const, joint.own.consts);
  for (const Value output : splice(graph, backward.graph(), inputs)) outputs.push_back(output);

  graph.set_outputs(std::move(outputs));
  // Merging finds the repeated ops, and brings nested scans together with their own gradients.
  graph = remove_dead_code(split_scans(merge_common_ops(graph)));
  return joint;
}

// The values that the forward step can compute, and that the rest of the backward step reads.
std::vector<Value> frontier(const Joint& joint) {
  const ir::Graph& graph = joint.graph;
  std::vector<bool> is_backward(graph.value_count());
  for (const Value input : std::span(graph.inputs()).subspan(joint.forward_inputs)) {
    is_backward[input] = true;
  }
  const std::span yielded = std::span(graph.outputs()).subspan(joint.forward_outputs);
  std::vector<Value> read(yielded.begin(), yielded.end());
  for (const ir::Op& op : graph.ops()) {
    if (std::ranges::none_of(op.operands, [&](Value v) { return is_backward[v]; })) continue;
    for (const Value result : op.results) is_backward[result] = true;
    read.insert(read.end(), op.operands.begin(), op.operands.end());
  }
  std::erase_if(read, [&](Value v) { return is_backward[v]; });
  return read;
}

std::vector<Price> prices_of(const Joint& joint, std::size_t carries, Saving saving) {
  const ir::Graph& graph = joint.graph;
  std::vector<Price> prices = usual_prices(graph);
  for (const ir::Op& op : graph.ops()) {
    // Stacking copies, so a slice can be saved alone. The extra byte favours its source on a tie.
    if (op.kind == OpKind::slice) prices[op.result()].bytes = graph.type(op.result()).bytes() + 1;
    for (const Value result : op.results) prices[result].recomputable |= saving != Saving::cut;
  }
  const std::span ys = std::span(graph.outputs()).first(joint.forward_outputs).subspan(carries);
  for (std::size_t i = 0; i < carries; ++i) {
    const Value carry = graph.inputs()[i];
    prices[carry].bytes = position_in(ys, graph.outputs()[i]) ? 0 : graph.type(carry).bytes();
  }
  for (const Value y : ys) prices[y].bytes = 0;
  return prices;
}

// Stacking a carry also gives its next value, which prices cannot express. So the cut is made
// twice, and the second time both are free for each carry that the first one chose.
std::vector<Value> choose_stacked(const Joint& joint, std::size_t carries, Saving saving) {
  const ir::Graph& graph = joint.graph;
  const std::vector<Value> needed = frontier(joint);
  std::vector<Price> prices = prices_of(joint, carries, saving);
  const std::vector<Value> cut = split(graph, needed, prices);
  for (std::size_t i = 0; i < carries; ++i) {
    const Value before = graph.inputs()[i];
    const Value after = graph.outputs()[i];
    if (position_in(cut, before) || position_in(cut, after))
      prices[before].bytes = prices[after].bytes = 0;
  }
  return split(graph, needed, prices);
}

ir::BodyPtr relabelled(const ir::Graph& graph, Phase from, Phase to) {
  Rewriter out(graph);
  for (const ir::Op& old : graph.ops()) {
    ir::Op op = out.translate(old);
    if (op.origin.phase == from) op.origin.phase = to;
    out.replace(old, std::move(op));
  }
  return make_body(out.finish());
}

class Splitter {
 public:
  Splitter(const ir::Graph& graph, Saving saving)
      : graph_(graph), saving_(saving), uses_(count_uses(graph)) {}

  ir::Graph run() {
    for (int position = 0; position < std::ssize(graph_.ops()); ++position) {
      const ir::Op& op = graph_.ops()[position];
      if (op.kind != OpKind::scan) continue;
      const ir::Scan scan = ir::Scan::of(op);
      Loop& loop = loops_[position] = {scan, scan.grouped(op.results)};
      const std::set<int, std::greater<>> partners = partners_of(scan);
      for (const int partner : partners) split_pair(loops_.at(partner), loop.scan);
      if (partners.empty()) unpaired_.insert(position);
      for (const int partner : partners) unpaired_.erase(partner);
    }
    for (const int position : unpaired_) {
      ir::Scan& scan = loops_.at(position).scan;
      if (has_loops(scan.graph())) scan.body = make_body(split_scans(scan.graph(), saving_));
    }
    return rebuild();
  }

 private:
  // The scans whose ys this one reads in the opposite direction. The latest comes first: it is the
  // one differentiated.
  std::set<int, std::greater<>> partners_of(const ir::Scan& scan) const {
    std::set<int, std::greater<>> partners;
    if (scan.origin.phase == Phase::forward) return partners;
    for (const Value xs : scan.operands.xs) {
      const auto found = loops_.find(graph_.position(xs));
      if (found == loops_.end() || found->second.scan.reverse == scan.reverse) continue;
      if (position_in(found->second.results.ys, xs)) partners.insert(found->first);
    }
    return partners;
  }

  void split_pair(Loop& forward, ir::Scan& backward) {
    for (const Value xs : backward.operands.xs) --uses_[xs];
    std::vector<Value> ys = forward.results.ys;
    std::erase_if(ys, [&](Value y) { return uses_[y] == 0; });
    const Joint joint = join(forward, backward, ys);
    const ir::Graph& graph = joint.graph;

    // Both bodies, in the values of the joint graph.
    ir::Scan& first = forward.scan;
    const std::span inputs(graph.inputs());
    const std::span outputs(graph.outputs());
    const ir::ScanInputs given = first.operands.grouped(inputs.first(joint.forward_inputs));
    ir::ScanOutputs yielded = first.grouped(outputs.first(joint.forward_outputs));
    ir::ScanInputs read = joint.own.grouped(inputs.subspan(joint.forward_inputs));

    backward.operands = joint.own;
    for (const Value saved : choose_stacked(joint, given.carries.size(), saving_)) {
      if (const auto fixed = position_in(given.consts, saved)) {
        read.consts.push_back(saved);
        backward.operands.consts.push_back(first.operands.consts[*fixed]);
        continue;
      }
      const auto xs = position_in(given.xs, saved);
      if (!xs && !position_in(yielded.ys, saved)) {
        yielded.ys.push_back(saved);
        ys.push_back(new_value());
      }
      read.xs.push_back(saved);
      backward.operands.xs.push_back(xs ? first.operands.xs[*xs]
                                        : ys[*position_in(yielded.ys, saved)]);
    }
    for (const Value xs : backward.operands.xs) ++uses_[xs];

    forward.results.ys = std::move(ys);
    first.body =
        relabelled(extract(graph, given.all(), yielded.all()), Phase::backward, first.origin.phase);
    backward.body = relabelled(extract(graph, read.all(), outputs.subspan(joint.forward_outputs)),
                               Phase::forward, Phase::recompute);
  }

  Value new_value() {
    uses_.push_back(0);
    return static_cast<Value>(uses_.size()) - 1;
  }

  ir::Graph rebuild() const {
    ir::Graph out;
    std::vector<Value> map(uses_.size(), ir::kNoValue);
    for (const Value input : graph_.inputs()) map[input] = out.add_input(graph_.type(input));
    for (int position = 0; position < std::ssize(graph_.ops()); ++position) {
      const auto loop = loops_.find(position);
      ir::Op op = loop == loops_.end() ? graph_.ops()[position] : loop->second.scan.op();
      const std::vector<Value> results =
          loop == loops_.end() ? op.results : ir::Values(loop->second.results.all());
      op.operands = mapped(std::move(op.operands), map);
      const ir::Op& added = out.add(std::move(op));
      for (std::size_t i = 0; i < results.size(); ++i) map[results[i]] = added.results[i];
    }
    out.set_outputs(mapped(graph_.outputs(), map));
    return out;
  }

  const ir::Graph& graph_;
  Saving saving_;
  std::vector<int> uses_;
  // By position.
  std::map<int, Loop> loops_;
  std::set<int> unpaired_;
};

std::vector<Value> share(Builder& out, const ir::Scan& scan) {
  ir::ScanOutputs results = scan.grouped(out.add(scan));
  const std::vector<Value> stacks = results.ys;
  const std::vector<Value> carries = scan.inputs().carries;
  const ir::ScanOutputs outputs = scan.outputs();
  for (std::size_t i = 0; i < carries.size(); ++i) {
    const auto before = position_in(outputs.ys, carries[i]);
    const auto after = position_in(outputs.ys, outputs.carries[i]);
    if (!before || !after || *before == *after) continue;
    // The scan writes straight into the concat, so only the first carry is copied.
    const Value first = out.repeat(scan.operands.carries[i], 1);
    const Value all =
        scan.reverse ? out.concat(stacks[*after], first) : out.concat(first, stacks[*after]);
    results.ys[*before] = out.slice(all, scan.reverse ? 1 : 0, scan.length);
  }
  return results.all();
}

}  // namespace

ir::Graph split_scans(const ir::Graph& graph, Saving saving) {
  if (!has_loops(graph)) return graph;
  return Splitter(remove_dead_results(graph), saving).run();
}

ir::Graph share_carries(const ir::Graph& graph) { return rewrite_scans(graph, share); }

}  // namespace gradatim::passes
