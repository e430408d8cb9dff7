// The members of Sharder that go into bodies.
#include <algorithm>

#include "ir/grouped_product.h"
#include "ir/images.h"
#include "passes/core/sums.h"
#include "passes/sharding/sharder.h"
#include "passes/simplify/dead_code.h"

namespace gradatim::passes {

using ir::Value;

// How the body first sees each operand.
std::vector<Sharder::Input> Sharder::scan_inputs(const ir::Op& op) const {
  const ir::ScanInputs operands = ir::Scan::of(op).operands;
  std::vector<Input> inputs;
  for (const Value operand : op.operands) {
    const Layout& outside = home(operand);
    const std::size_t position = inputs.size();
    const bool is_xs = position >= operands.carries.size() &&
                       position < operands.carries.size() + operands.xs.size();
    if (is_xs && outside.is_batch_sharded() && outside.axis == 0) refuse(op);
    // Stacked layers are gathered one step at a time. Other state serves every step.
    const bool stays_sharded =
        outside.is_batch_sharded() || (is_xs && outside.is_flat_sharded() && outside.axis > 0);
    inputs.push_back({stays_sharded ? outside.shifted(is_xs ? -1 : 0) : Layout{},
                      values_[operand].is_state && position >= operands.carries.size()});
  }
  return inputs;
}

void Sharder::visit_scan(const ir::Op& op) {
  const ir::Scan scan = ir::Scan::of(op);
  const ir::Graph& body = scan.graph();
  const std::vector<Value> terms = summed_terms(scan);
  const std::size_t carries = terms.size();
  std::vector<Input> inputs = scan_inputs(op);

  // A replicated carry takes the layout that a step gives it. Each round but the last changes
  // another carry for good, so the loop ends.
  std::optional<Sharder> step;
  for (bool changed = true; changed;) {
    changed = false;
    step.emplace(body, ranks_, inputs, Options{.is_body = true});
    for (std::size_t i = 0; i < carries; ++i) {
      const bool adds_terms = terms[i] != ir::kNoValue && step->home(terms[i]).is_partial();
      const Layout next = adds_terms ? Layout::partial() : step->home(body.outputs()[i]);
      if (!inputs[i].layout.is_replicated() || !(adds_terms || next.is_batch_sharded())) continue;
      inputs[i].layout = next;
      changed = true;
    }
  }

  has_batch_ |= step->has_batch();

  // The gradients of stacked layers leave each step flat-sharded, so that no rank holds them all.
  const bool has_layers = std::ranges::any_of(inputs, &Layout::is_flat_sharded, &Input::layout);
  std::vector<Layout> outputs;
  for (const Value output : body.outputs()) {
    const Layout& made = step->home(output);
    const bool scatters = has_layers && made.is_partial() && op.origin.phase == Phase::backward;
    outputs.push_back(outputs.size() < carries ? inputs[outputs.size()].layout
                      : scatters               ? Layout::flat_sharded()
                                               : made);
  }

  ir::Op local = op;
  local.body = make_body(std::move(*step).finish(outputs));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_xs = i >= carries && i < carries + scan.operands.xs.size();
    local.operands[i] = get(op.operands[i], inputs[i].layout.shifted(is_xs ? 1 : 0));
  }
  const std::vector<Value> results = out_.add(std::move(local)).results;
  for (std::size_t i = 0; i < results.size(); ++i)
    define(op.results[i], outputs[i].shifted(i < carries ? 0 : 1), results[i]);
}

// A tuned kernel runs on this rank's rows as it would on a smaller batch.
void Sharder::visit_composite(const ir::Op& op) {
  const std::string& name = op.attributes.text("name");
  const bool is_attention = name.starts_with("attention");
  // Attention on operands of three axes has a batch of 1, and the real batch as its heads.
  const Layout rows =
      Layout::batch_sharded(is_attention && graph_.type(op.operands[0]).shape[0] == 1 ? 1 : 0);
  const bool is_split =
      std::ranges::any_of(op.operands, [&](Value v) { return home(v).is_batch_sharded(); });
  // Its offsets count the rows of the whole batch.
  if (is_split && is_grouped_product(op)) refuse(op);

  ir::Op local = op;
  std::vector<Input> inputs;
  for (Value& operand : local.operands) {
    const bool is_filter = ir::is_filter(op.attributes, inputs.size());
    const ir::Type& type = graph_.type(operand);
    const Layout layout = is_split && !is_filter && type.rank() > 0 ? rows : Layout{};
    if (home(operand).is_batch_sharded() && home(operand) != layout) refuse(op);
    if (layout.is_batch_sharded() && type.shape[rows.axis] % ranks_ != 0) refuse(op);
    inputs.push_back({layout});
    operand = get(operand, layout);
  }
  std::vector<Layout> outputs(op.results.size());
  if (is_split) {
    const ir::Graph& body = op.body->graph;
    Sharder inside(body, ranks_, inputs, {.is_body = true});
    for (std::size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = inside.home(body.outputs()[i]).is_partial() ? Layout::partial() : rows;
    local.body = make_body(remove_dead_code(std::move(inside).finish(outputs)));
    if (is_attention) local.attributes.set("split", std::int64_t{1});
  }
  const std::vector<Value> results = out_.add(std::move(local)).results;
  for (std::size_t i = 0; i < results.size(); ++i) define(op.results[i], outputs[i], results[i]);
}

}  // namespace gradatim::passes
