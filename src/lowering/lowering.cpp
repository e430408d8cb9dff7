#include "lowering/lowering.h"

#include <map>
#include <set>

#include "backends/cpu/codegen/lower_attention.h"
#include "backends/cpu/codegen/lower_contract.h"
#include "backends/cpu/codegen/lower_convolution.h"
#include "backends/cpu/runtime/exchange_tasks.h"
#include "backends/cpu/runtime/observe_tasks.h"
#include "base/error.h"
#include "lowering/lower_indexing.h"
#include "lowering/lower_loops.h"
#include "lowering/lower_scan.h"
#include "lowering/placement.h"

namespace gradatim::codegen {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// For each value, whether it is a stack that is read only as the xs of scans.
std::vector<bool> stacks_for_scans(const ir::Graph& graph) {
  std::vector<bool> found(graph.value_count());
  for (const Op& op : graph.ops()) {
    if (op.kind == OpKind::stack) found[op.result()] = true;
    std::vector<Value> others = op.operands;
    if (op.kind == OpKind::scan) {
      ir::ScanInputs operands = ir::Scan::of(op).operands;
      operands.xs.clear();
      others = operands.all();
    }
    for (const Value operand : others) found[operand] = false;
  }
  for (const Value output : graph.outputs()) found[output] = false;
  return found;
}

// Walks a fused graph, and adds the tasks of each op to a program.
class Lowering {
 public:
  Lowering(const ir::Graph& graph, ProgramBuilder& program, Ports ports)
      : graph_(graph),
        program_(program),
        places_(graph, program, std::move(ports)),
        stays_apart_(stacks_for_scans(graph)) {}

  void run() {
    copy_outputs(/*of_inputs=*/true);
    for (const Op& op : graph_.ops()) {
      program_.set_origin(op.origin);
      lower(op);
      if (program_.has_ranks() && &op - graph_.ops().data() == places_.last_check()) {
        program_.add_task(runtime::make_verdict_task(), ProgramBuilder::Work::other, "verdict", {});
      }
    }
    // Outputs first, since they may be views of the old values of inputs.
    copy_outputs(/*of_inputs=*/false);
    finish_stores();
  }

 private:
  const View& operand(const Op& op, std::size_t i) const { return places_.view(op.operands[i]); }

  std::vector<View> views(const std::vector<Value>& values) const {
    std::vector<View> found;
    found.reserve(values.size());
    for (const Value value : values) found.push_back(places_.view(value));
    return found;
  }

  void copy_outputs(bool of_inputs) {
    for (std::size_t i = 0; i < graph_.outputs().size(); ++i) {
      const Op* op = graph_.producer(graph_.outputs()[i]);
      if ((op == nullptr) != of_inputs) continue;
      if (op != nullptr) program_.set_origin(op->origin);
      lower_copy(program_, places_.view(graph_.outputs()[i]), places_.output(i));
    }
  }

  View copied(const View& view) { return lower_copy(program_, view); }
  View dense(const View& view) { return view.is_dense() ? view : copied(view); }

  void lower(const Op& op) {
    if (info(op.kind).op_class == ir::OpClass::view) {
      places_.bind(op.result(), viewed(op));
      return;
    }
    switch (op.kind) {
      case OpKind::constant:
        places_.bind(op.result(),
                     program_.constant(graph_.type(op.result()), *op.attributes.find("value")));
        break;
      case OpKind::fusion:
        for (const Value result : op.results) places_.place(result, op.operands);
        lower_fusion(program_, op.body->graph, views(op.operands), views(op.results));
        break;
      case OpKind::contract:
        lower_contract(program_, op.attributes.text("spec"), operand(op, 0), operand(op, 1),
                       places_.place(op.result()), /*accumulate=*/false);
        break;
      case OpKind::gather:
        lower_gather(program_, op, operand(op, 0), operand(op, 1), places_.place(op.result()));
        break;
      case OpKind::scatter_add:
        lower_scatter_add(program_, op, starting_from(op, 0), operand(op, 1), operand(op, 2));
        break;
      case OpKind::cumsum:
        lower_cumsum(program_, op, operand(op, 0), places_.place(op.result(), op.operands));
        break;
      case OpKind::concat: lower_concat(op); break;
      case OpKind::stack: lower_stack(op); break;
      case OpKind::optimization_barrier:
        for (std::size_t i = 0; i < op.results.size(); ++i)
          places_.bind(op.results[i], operand(op, i));
        break;
      case OpKind::scan: lower_scan_op(op); break;
      case OpKind::parallel:
        for (const Value result : op.results) places_.place(result);
        lower_parallel(program_, op, views(op.operands), views(op.results));
        break;
      case OpKind::composite: lower_composite(op); break;
      case OpKind::rank:
        places_.bind(op.result(),
                     program_.constant(graph_.type(op.result()), std::int64_t{program_.rank()}));
        break;
      case OpKind::exchange: lower_exchange(op); break;
      case OpKind::wait: lower_wait(op); break;
      case OpKind::check:
      case OpKind::print: lower_observation(op); break;
      case OpKind::store: stores_.push_back(&op); break;
      default: fail("{} must be inside a fusion to be compiled", info(op.kind).name);
    }
  }

  View viewed(const Op& op) {
    const View& x = operand(op, 0);
    const ir::Attributes& attributes = op.attributes;
    const ir::Type& type = graph_.type(op.result());
    if (op.kind == OpKind::broadcast) return x.broadcast(type.shape);
    if (op.kind == OpKind::transpose) return x.transposed(attributes.integers("order"));
    if (op.kind == OpKind::slice) {
      return x.sliced(attributes.integer("axis"), attributes.integer("start"),
                      attributes.integer("size"), attributes.integer("step"));
    }
    const std::optional<View> in_place = x.reshaped(type.shape);
    return in_place ? *in_place : View::dense(copied(x).address, type);
  }

  // The place of a result that starts as one of the operands, and is then changed where it lies.
  const View& starting_from(const Op& op, std::size_t i, std::size_t which_result = 0) {
    const View& result = places_.place(op.results[which_result], {&op.operands[i], 1});
    lower_copy(program_, operand(op, i), result);
    return result;
  }

  // Copies the parts that were not computed in place.
  void lower_concat(const Op& op) {
    const View& whole = places_.place(op.result());
    const std::int64_t axis = op.attributes.integer("axis");
    std::int64_t start = 0;
    for (const View& part : views(op.operands)) {
      lower_copy(program_, part, whole.sliced(axis, start, part.type.shape[axis], 1));
      start += part.type.shape[axis];
    }
  }

  void lower_stack(const Op& op) {
    if (stays_apart_[op.result()]) return;
    const View whole = program_.temporary(graph_.type(op.result()));
    for (std::int64_t i = 0; i < std::ssize(op.operands); ++i)
      lower_copy(program_, operand(op, i), whole.row(i));
    places_.bind(op.result(), whole);
  }

  void lower_scan_op(const Op& op) {
    const ir::Scan scan = ir::Scan::of(op);
    ScanViews given{.consts = views(scan.operands.consts)};
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      if (i < scan.operands.carries.size()) {
        given.carries.push_back(starting_from(op, i, i));
      } else {
        given.ys.push_back(places_.place(op.results[i]));
      }
    }
    for (const Value xs : scan.operands.xs) {
      if (!stays_apart_[xs]) {
        given.xs.emplace_back(places_.view(xs));
        continue;
      }
      std::vector<View> parts = views(graph_.producer(xs)->operands);
      for (View& part : parts) part = dense(part);
      given.xs.emplace_back(std::move(parts));
    }
    lower_scan(program_, scan, given);
  }

  void lower_exchange(const Op& op) {
    const View& sent = in_flight_[op.result()] = dense(operand(op, 0));
    const View received = program_.temporary(graph_.type(op.result()));
    places_.bind(op.result(), received);
    const distributed::Exchange layout{.elements = sent.type.shape.back(),
                                       .element_bytes = static_cast<int>(size_of(sent.type.dtype)),
                                       .scatters = sent.type.rank() == 2};
    program_.add_task(runtime::make_exchange_task(sent.address, received.address, layout),
                      ProgramBuilder::Work::other,
                      layout.scatters ? "scatter to ranks" : "gather from ranks",
                      std::array{sent, received});
  }

  void lower_wait(const Op& op) {
    const View received = operand(op, 0);
    places_.bind(op.result(), received);
    program_.add_task(runtime::make_wait_task(received.address), ProgramBuilder::Work::other,
                      "wait", std::array{in_flight_.at(op.operands[0]), received});
  }

  void lower_observation(const Op& op) {
    const View x = dense(operand(op, 0));
    const std::string& text = op.attributes.text("text");
    program_.add_task(op.kind == OpKind::check
                          ? runtime::make_check_task(x.address, text + "\n  " + describe(op.origin))
                          : runtime::make_print_task(x.address, x.type.dtype, x.type.shape, text),
                      ProgramBuilder::Work::other, info(op.kind).name, {&x, 1});
  }

  void lower_composite(const Op& op) {
    const std::string& name = op.attributes.text("name");
    if (name == "contract_add") {
      lower_contract(program_, op.attributes.text("spec"), operand(op, 0), operand(op, 1),
                     starting_from(op, 2), /*accumulate=*/true);
    } else if (name == "attention" || name == "attention_grad") {
      const std::vector<View> results =
          lower_attention(program_, op.attributes, views(op.operands));
      for (std::size_t i = 0; i < results.size(); ++i) places_.bind(op.results[i], results[i]);
    } else if (op.attributes.find("window") != nullptr) {
      std::vector<View> operands = views(op.operands);
      for (View& view : operands) view = dense(view);
      for (const Value result : op.results) places_.place(result);
      lower_window(program_, op.attributes, operands, views(op.results));
    } else {
      fail("the composite '{}' has no kernel, and must be expanded to be compiled", name);
    }
  }

  // Makes the stores whose values were not computed in place. They act as if all at once.
  void finish_stores() {
    std::erase_if(stores_,
                  [&](const Op* op) { return operand(*op, 1).coincides_with(operand(*op, 0)); });
    std::set<int> overwritten;
    for (const Op* op : stores_) overwritten.insert(operand(*op, 0).address.buffer);
    std::vector<View> values;
    for (const Op* op : stores_) {
      program_.set_origin(op->origin);
      const View& value = operand(*op, 1);
      values.push_back(overwritten.contains(value.address.buffer) ? copied(value) : value);
    }
    for (std::size_t i = 0; i < stores_.size(); ++i) {
      program_.set_origin(stores_[i]->origin);
      lower_copy(program_, values[i], operand(*stores_[i], 0));
    }
  }

  const ir::Graph& graph_;
  ProgramBuilder& program_;
  Placement places_;
  std::vector<bool> stays_apart_;
  std::vector<const Op*> stores_;
  // What each exchange sends, by its result.
  std::map<Value, View> in_flight_;
};

}  // namespace

void lower_graph(ProgramBuilder& program, const ir::Graph& graph, Ports ports) {
  Lowering(graph, program, std::move(ports)).run();
}

}  // namespace gradatim::codegen
