#include "passes/scan/products.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "passes/core/sums.h"
#include "passes/scan/all_steps.h"
#include "passes/scan/chunks.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

// When each value of a body is computed.
class Stages {
 public:
  enum class Stage : std::uint8_t { given, before, inside, after };

  explicit Stages(const ir::Scan& scan)
      : body_(scan.graph()),
        terms_(summed_terms(scan)),
        stages_(body_.value_count(), Stage::given) {
    for (const Value carry : scan.inputs().carries) stages_[carry] = Stage::inside;
    for (const ir::Op& op : body_.ops()) {
      if (op.kind == OpKind::constant) continue;
      for (const Value result : op.results) stages_[result] = Stage::inside;
    }
    find_early_ops(AllSteps::needs_no_carry(scan));
    find_late_ops();
  }

  Stage operator[](Value value) const { return stages_[value]; }
  bool moves_anything() const {
    return std::ranges::any_of(stages_,
                               [](Stage s) { return s == Stage::before || s == Stage::after; });
  }
  // The term of a carry that is summed after the loop, or kNoValue.
  Value late_term(std::size_t carry) const {
    const Value term = terms_[carry];
    return term != ir::kNoValue && stages_[term] == Stage::after ? term : ir::kNoValue;
  }

  // The values of one stage that the ops of the next one read.
  std::vector<Value> handed_on(Stage from, Stage to) const {
    std::set<Value> values;
    for (const ir::Op& op : body_.ops()) {
      if (stages_[op.result()] != to) continue;
      for (const Value operand : op.operands) {
        if (stages_[operand] == from) values.insert(operand);
      }
    }
    return {values.begin(), values.end()};
  }

  // Also moves out the ops that could keep the loop from being cut by rows.
  Stages with_only_the_recurrence(const std::vector<bool>& is_ready) const {
    Stages lean = *this;
    if (std::ranges::count(terms_, ir::kNoValue) == 0) return lean;
    lean.delay_views();
    lean.advance_unneeded_ops(is_ready);
    return lean;
  }

 private:
  // The carries that the loop itself yields.
  std::vector<Value> kept_carries() const {
    std::vector<Value> carries;
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (late_term(i) == ir::kNoValue) carries.push_back(body_.outputs()[i]);
    }
    return carries;
  }

  // A long product reads its operands in slices of rows. The loop stacks a whole value in place of
  // such views, unless that takes more room.
  void delay_views() {
    std::vector<std::int64_t> handed_bytes(body_.value_count());
    for (const Value value : handed_on(Stage::inside, Stage::after))
      handed_bytes[behind_views(body_, value)] += body_.type(value).bytes();
    std::vector<bool> is_read(body_.value_count());
    for (const Value carry : kept_carries()) is_read[carry] = true;
    for (const ir::Op& op : std::views::reverse(body_.ops())) {
      if (stages_[op.result()] != Stage::inside) continue;
      const Value source = behind_views(body_, op.result());
      if (source != op.result() && !is_read[op.result()] &&
          handed_bytes[source] >= body_.type(source).bytes()) {
        stages_[op.result()] = Stage::after;
      } else {
        for (const Value operand : op.operands) is_read[operand] = true;
      }
    }
  }

  // Such as the rounding of a saved value for a weight's gradient. Nothing ties its rows to the
  // carry's, so every part would compute all of them.
  void advance_unneeded_ops(const std::vector<bool>& is_ready) {
    const auto is_inside = [&](Value value) { return stages_[value] == Stage::inside; };
    std::vector<Value> recurrence = kept_carries();
    for (const ir::Op& op : body_.ops()) {
      // The sum of a late term is the only reader of a late value that counts as inside.
      const bool is_late_sum =
          std::ranges::any_of(op.operands, [&](Value v) { return stages_[v] == Stage::after; });
      if (is_inside(op.result()) && !is_ready[op.result()] && !is_late_sum)
        recurrence.push_back(op.result());
    }
    const std::vector<bool> is_needed = needed_for(body_, recurrence);
    for (const ir::Op& op : body_.ops()) {
      if (is_inside(op.result()) && !is_needed[op.result()] &&
          std::ranges::none_of(op.operands, is_inside)) {
        stages_[op.result()] = Stage::before;
      }
    }
  }

  void find_early_ops(const std::vector<bool>& is_ready) {
    std::vector<Value> products;
    for (const ir::Op& op : body_.ops()) {
      // Indexing moves too, since it would keep the loop from being one generated function.
      const bool indexes = op.kind == OpKind::gather || op.kind == OpKind::scatter_add;
      if ((op.kind == OpKind::contract || indexes) && is_ready[op.result()])
        products.push_back(op.result());
    }
    // A product that only feeds a sum runs after the loop, where it can sum over the steps itself.
    const std::vector<bool> is_free = free_to_be_late();
    std::erase_if(products, [&](Value v) {
      return is_free[v] && body_.producer(v)->kind == OpKind::contract;
    });
    const std::vector<bool> needed = needed_for(body_, products);
    for (Value value = 0; value < body_.value_count(); ++value) {
      if (needed[value] && stages_[value] == Stage::inside) stages_[value] = Stage::before;
    }
  }

  // Whether each value is needed only by ys, sums, and other such values.
  std::vector<bool> free_to_be_late() const {
    std::vector<bool> is_free(body_.value_count(), true);
    std::vector<bool> is_total(body_.value_count());
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      is_free[body_.outputs()[i]] = false;
      is_total[body_.outputs()[i]] = terms_[i] != ir::kNoValue;
    }
    for (const ir::Op& op : std::views::reverse(body_.ops())) {
      if (is_total[op.result()] || (AllSteps::can_run(op) && is_free[op.result()])) continue;
      for (const Value result : op.results) is_free[result] = false;
      for (const Value operand : op.operands) is_free[operand] = false;
    }
    return is_free;
  }

  void find_late_ops() {
    const std::vector<bool> is_free = free_to_be_late();
    std::vector<bool> is_stacked(body_.value_count());
    const auto can_move = [&](const ir::Op& op) {
      return stages_[op.result()] == Stage::inside && is_free[op.result()];
    };
    for (const ir::Op& op : body_.ops()) {
      if (!can_move(op) || op.kind != OpKind::contract) continue;
      for (const Value operand : op.operands) is_stacked[operand] = true;
    }
    // The readers of an op that runs after the loop must do so too. A sum of a value that is
    // stacked anyway, such as the gradient of a bias, is cheaper there.
    for (const ir::Op& op : body_.ops()) {
      const auto is_late = [&](Value v) { return stages_[v] == Stage::after; };
      const bool is_cheaper_late = op.kind == OpKind::reduce_sum && is_stacked[op.operands[0]];
      if (can_move(op) && (op.kind == OpKind::contract || is_cheaper_late ||
                           std::ranges::any_of(op.operands, is_late))) {
        stages_[op.result()] = Stage::after;
      }
    }
  }

  const ir::Graph& body_;
  std::vector<Value> terms_;
  std::vector<Stage> stages_;
};

using enum Stages::Stage;

void run_stage(AllSteps& steps, const ir::Graph& body, const Stages& stages, Stages::Stage stage) {
  for (const ir::Op& op : body.ops()) {
    if (stages[op.result()] == stage) steps.run(op);
  }
}

std::vector<Value> add_chunk(Builder& out, const ir::Scan& scan, const Stages& stages) {
  const ir::Graph& body = scan.graph();
  AllSteps steps(out, scan);
  run_stage(steps, body, stages, before);

  ir::Scan loop = scan;
  ir::ScanInputs inputs = scan.inputs();
  const ir::ScanOutputs outputs = scan.outputs();
  ir::ScanOutputs yielded{.ys = stages.handed_on(inside, after)};
  loop.operands.carries.clear();
  inputs.carries.clear();
  std::vector<Value> early = stages.handed_on(before, inside);
  for (std::size_t i = 0; i < outputs.carries.size(); ++i) {
    if (stages.late_term(i) != ir::kNoValue) continue;
    loop.operands.carries.push_back(scan.operands.carries[i]);
    inputs.carries.push_back(body.inputs()[i]);
    yielded.carries.push_back(outputs.carries[i]);
    if (stages[outputs.carries[i]] == before) early.push_back(outputs.carries[i]);
  }
  for (const Value value : early) {
    inputs.xs.push_back(value);
    loop.operands.xs.push_back(steps.stacked(value));
  }
  for (const Value y : outputs.ys) {
    if (stages[y] == inside && std::ranges::count(yielded.ys, y) == 0) yielded.ys.push_back(y);
  }
  loop.body = make_body(extract(body, inputs.all(), yielded.all()));
  const ir::ScanOutputs of_loop = loop.grouped(out.add(loop));
  for (std::size_t i = 0; i < yielded.ys.size(); ++i) steps.bind(yielded.ys[i], of_loop.ys[i]);
  run_stage(steps, body, stages, after);

  std::vector<Value> results;
  auto carry = of_loop.carries.begin();
  for (std::size_t i = 0; i < outputs.carries.size(); ++i) {
    const Value term = stages.late_term(i);
    results.push_back(term == ir::kNoValue
                          ? *carry++
                          : out.add(OpKind::add, {scan.operands.carries[i], steps.summed(term)}));
  }
  for (const Value y : outputs.ys) results.push_back(steps.stacked(y));
  return results;
}

// Every chunk reads the weights and rewrites their gradients, so large weights get longer chunks.
std::int64_t steps_per_chunk(const ir::Scan& scan, const Stages& stages, std::int64_t chunk_bytes) {
  const auto bytes = [&](const std::vector<Value>& values) {
    std::int64_t total = 0;
    for (const Value value : values) total += scan.graph().type(value).bytes();
    return total;
  };
  const std::int64_t per_step =
      bytes(stages.handed_on(before, inside)) + bytes(stages.handed_on(inside, after));
  const std::int64_t room = std::max(chunk_bytes, bytes(scan.inputs().consts));
  return chunk_length(scan.length,
                      std::max<std::int64_t>(room / std::max<std::int64_t>(per_step, 1), 1));
}

// The loop that `add_chunk` would add. Its operands are of no graph that lasts.
ir::Scan recurrence_of(const Builder& outer, ir::Scan scan, const Stages& stages) {
  ir::Graph trial;
  std::vector<Value> operands = scan.operands.all();
  for (Value& operand : operands) operand = trial.add_input(outer.type(operand));
  scan.operands = scan.operands.grouped(operands);
  Builder out(trial, scan.origin);
  add_chunk(out, scan, stages);
  return ir::Scan::of(*std::ranges::find(trial.ops(), OpKind::scan, &ir::Op::kind));
}

}  // namespace

ir::Graph move_products(const ir::Graph& graph, std::int64_t chunk_bytes,
                        const std::function<bool(const ir::Scan&)>& stays_whole) {
  return rewrite_scans(graph, [&](Builder& out, const ir::Scan& scan) {
    // The products around an inner loop are already large.
    if (has_loops(scan.graph())) return out.add(scan);
    const Stages stages(scan);
    if (!can_be_cut(out.graph(), scan)) return out.add(scan);
    if (stays_whole) {
      const Stages lean = stages.with_only_the_recurrence(AllSteps::needs_no_carry(scan));
      if (lean.moves_anything() && stays_whole(recurrence_of(out, scan, lean)))
        return add_chunk(out, scan, lean);
    }
    if (!stages.moves_anything()) return out.add(scan);
    const std::int64_t steps = steps_per_chunk(scan, stages, chunk_bytes);
    if (steps == 1) return out.add(scan);
    return add_in_chunks(out, scan, steps, [&](Builder& inner, const ir::Scan& chunk) {
      return add_chunk(inner, chunk, stages);
    });
  });
}

}  // namespace gradatim::passes
