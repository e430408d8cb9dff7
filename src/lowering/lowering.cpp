#include "lowering/lowering.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/os.h"
#include "ir/contraction.h"
#include "ir/grouped_product.h"
#include "ir/images.h"
#include "ir/scan.h"
#include "lowering/lower_composites.h"
#include "lowering/lower_fusion.h"
#include "lowering/lower_scan.h"

namespace gradatim::lowering {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// For each value, whether it is a stack that is read only as the xs of scans.
std::vector<bool> stacks_for_scans(const ir::Graph& graph) {
  std::vector<bool> found(graph.value_count());
  for (const Op& op : graph.ops()) {
    if (op.kind == OpKind::stack) found[op.result()] = true;
    ir::Values others = op.operands;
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

bool needs_command(const Op& op) {
  return !is_alias(op.kind) && op.kind != OpKind::constant && op.kind != OpKind::store;
}

int axis_of(const Op& op) { return static_cast<int>(op.attributes.integer("axis")); }

// Walks a fused graph, and adds the commands of each op.
class Lowering {
 public:
  Lowering(const ir::Graph& graph, CommandBuilder& out, Ports ports, std::optional<int> rank)
      : graph_(graph),
        out_(out),
        rank_(rank),
        places_(graph, out, std::move(ports)),
        stays_apart_(stacks_for_scans(graph)) {}

  void run() {
    copy_outputs(/*of_inputs=*/true);
    for (const Op& op : graph_.ops()) {
      out_.set_origin(op.origin);
      lower(op);
      if (rank_ && &op - graph_.ops().data() == places_.last_check()) {
        out_.add(Collective{Collective::Kind::error_all_reduce}, "error all-reduce");
      }
    }
    // Outputs first, since they may be views of the old values of inputs.
    copy_outputs(/*of_inputs=*/false);
    finish_stores();
  }

 private:
  const View& operand(const Op& op, std::size_t i) const { return places_.view(op.operands[i]); }

  std::vector<View> views(std::span<const Value> values) const {
    std::vector<View> found;
    found.reserve(values.size());
    for (const Value value : values) found.push_back(places_.view(value));
    return found;
  }

  SmallVector<const View*, 16> places_of(std::span<const Value> values) const {
    SmallVector<const View*, 16> found;
    for (const Value value : values) found.push_back(&places_.view(value));
    return found;
  }

  void copy_outputs(bool of_inputs) {
    for (std::size_t i = 0; i < graph_.outputs().size(); ++i) {
      const Op* op = graph_.producer(graph_.outputs()[i]);
      if ((op == nullptr) != of_inputs) continue;
      if (op != nullptr) out_.set_origin(op->origin);
      out_.copy(places_.view(graph_.outputs()[i]), places_.output(i));
    }
  }

  void lower(const Op& op) {
    if (info(op.kind).op_class == ir::OpClass::view) {
      places_.bind(op.result(), viewed(op));
      return;
    }
    switch (op.kind) {
      case OpKind::constant:
        places_.bind(op.result(),
                     out_.constant(graph_.type(op.result()), *op.attributes.find("value")));
        break;
      case OpKind::fusion:
        for (const Value result : op.results) places_.place(result, op.operands);
        fusions_.lower(out_, *op.body, places_of(op.operands), places_of(op.results));
        break;
      case OpKind::contract:
        lower_product(op, places_.place(op.result()), /*accumulate=*/false);
        break;
      case OpKind::gather:
        out_.add(Gather{operand(op, 0), operand(op, 1), places_.place(op.result()), axis_of(op),
                        !may_fail(op)},
                 "gather");
        break;
      case OpKind::scatter_add:
        out_.add(ScatterAdd{starting_from(op, 0), operand(op, 1), operand(op, 2), axis_of(op),
                            !may_fail(op)},
                 "scatter_add");
        break;
      case OpKind::cumsum:
        out_.add(Cumsum{operand(op, 0), places_.place(op.result(), op.operands), axis_of(op)},
                 "cumsum");
        break;
      case OpKind::sort:
        out_.add(Sort{operand(op, 0), places_.place(op.result()), axis_of(op),
                      op.attributes.integer("descending") != 0},
                 "sort");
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
        lower_parallel(out_, op, views(op.operands), views(op.results), rank_);
        break;
      case OpKind::composite: lower_composite(op); break;
      case OpKind::rank:
        places_.bind(op.result(),
                     out_.constant(graph_.type(op.result()), std::int64_t{rank_.value_or(0)}));
        break;
      case OpKind::exchange: lower_exchange(op); break;
      case OpKind::wait: lower_wait(op); break;
      case OpKind::check: lower_check(op); break;
      case OpKind::print:
        out_.add(Print{out_.dense(operand(op, 0)), op.attributes.text("text")}, "print");
        break;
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
    return in_place ? *in_place : View::dense(out_.copied(x).address, type);
  }

  // The place of a result that starts as one of the operands, and is then changed where it lies.
  const View& starting_from(const Op& op, std::size_t i, std::size_t which_result = 0) {
    const View& result = places_.place(op.results[which_result], {&op.operands[i], 1});
    out_.copy(operand(op, i), result);
    return result;
  }

  // Copies the parts that were not computed in place.
  void lower_concat(const Op& op) {
    const View& whole = places_.place(op.result());
    const std::int64_t axis = op.attributes.integer("axis");
    std::int64_t start = 0;
    for (const View& part : views(op.operands)) {
      out_.copy(part, whole.sliced(axis, start, part.type.shape[axis], 1));
      start += part.type.shape[axis];
    }
  }

  void lower_stack(const Op& op) {
    if (stays_apart_[op.result()]) return;
    const View whole = out_.temporary(graph_.type(op.result()));
    for (std::int64_t i = 0; i < std::ssize(op.operands); ++i)
      out_.copy(operand(op, i), whole.row(i));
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
      for (View& part : parts) part = out_.dense(part);
      given.xs.emplace_back(std::move(parts));
    }
    lower_scan(out_, op, given, rank_);
  }

  void lower_exchange(const Op& op) {
    const View& sent = in_flight_[op.result()] = out_.dense(operand(op, 0));
    const View received = out_.temporary(graph_.type(op.result()));
    places_.bind(op.result(), received);
    out_.add(Collective{Collective::Kind::exchange, sent, received},
             sent.type.rank() == 2 ? "scatter to ranks" : "gather from ranks");
  }

  void lower_wait(const Op& op) {
    const View received = operand(op, 0);
    places_.bind(op.result(), received);
    out_.add(Collective{Collective::Kind::wait, in_flight_.at(op.operands[0]), received}, "wait");
  }

  void lower_check(const Op& op) {
    const bool finds_nan = op.attributes.find("nan") != nullptr;
    out_.add(Check{operand(op, 0), finds_nan ? Error::Code::nan_found : Error::Code::check_failed,
                   op.attributes.text("text") + "\n  " + describe(op.origin)},
             "check");
  }

  void lower_product(const Op& op, const View& result, bool accumulate) {
    const std::string& spec = op.attributes.text("spec");
    const ir::Contraction terms = ir::Contraction::parse(spec);
    const View& a = operand(op, 0);
    std::int64_t flops = 2 * result.type.numel();
    for (int axis = 0; axis < a.type.rank(); ++axis) {
      if (terms.out.find(terms.a[axis]) == std::string::npos) flops *= a.type.shape[axis];
    }
    out_.add(Matmul{spec, a, operand(op, 1), result, accumulate},
             "matmul " + spec + (accumulate ? ", added" : ""), flops);
  }

  void lower_composite(const Op& op) {
    const std::string& name = op.attributes.text("name");
    if (name == "contract_add") {
      lower_product(op, starting_from(op, 2), /*accumulate=*/true);
    } else if (ir::is_grouped_product(name)) {
      lower_grouped_product(out_, name, views(op.operands), places_.place(op.result()));
    } else if (name.starts_with("attention")) {
      const std::vector<View> results =
          lower_attention(out_, op.attributes, views(op.operands), rank_);
      for (std::size_t i = 0; i < results.size(); ++i) places_.bind(op.results[i], results[i]);
    } else if (ir::is_window_composite(op) || ir::is_resampling(op)) {
      lower_image_op(op);
    } else {
      fail("the composite '{}' has no kernel, and must be expanded to be compiled", name);
    }
  }

  // A device that chooses the result's layout also copes with those of the operands.
  void lower_image_op(const Op& op) {
    const ir::Attributes& attributes = op.attributes;
    std::vector<View> operands = views(op.operands);
    if (attributes.find("order") == nullptr) {
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (ir::is_read(attributes, i)) operands[i] = out_.dense(operands[i]);
      }
    } else if (ir::gives_image(attributes) &&
               !std::ranges::is_sorted(attributes.integers("order"))) {
      places_.bind(op.result(),
                   out_.temporary(graph_.type(op.result()), attributes.integers("order")));
    }
    for (const Value result : op.results) places_.place(result);
    if (ir::is_resampling(op))
      return lower_resampling(out_, attributes, operands, places_.view(op.result()));
    lower_convolution(out_, attributes, operands, views(op.results));
  }

  // Makes the stores whose values were not computed in place. They act as if all at once.
  void finish_stores() {
    std::erase_if(stores_,
                  [&](const Op* op) { return operand(*op, 1).coincides_with(operand(*op, 0)); });
    std::set<int> overwritten;
    for (const Op* op : stores_) overwritten.insert(operand(*op, 0).address.buffer);
    std::vector<View> values;
    for (const Op* op : stores_) {
      out_.set_origin(op->origin);
      const View& value = operand(*op, 1);
      values.push_back(overwritten.contains(value.address.buffer) ? out_.copied(value) : value);
    }
    for (std::size_t i = 0; i < stores_.size(); ++i) {
      out_.set_origin(stores_[i]->origin);
      out_.copy(values[i], operand(*stores_[i], 0));
    }
  }

  const ir::Graph& graph_;
  CommandBuilder& out_;
  std::optional<int> rank_;
  Placement places_;
  FusionLowering fusions_;
  std::vector<bool> stays_apart_;
  std::vector<const Op*> stores_;
  // What each exchange sends, by its result.
  std::map<Value, View> in_flight_;
};

}  // namespace

CommandList lower(const ir::Graph& graph, const LoweringOptions& options) {
  CommandList list{.alignment = options.alignment};
  // With room for what a back end adds, so that the list need not move.
  os::reserve_in_huge_pages(list.commands,
                            std::ranges::count_if(graph.ops(), needs_command) * 3 / 2);
  CommandBuilder out(list);
  Ports ports;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const Buffer input{
        .space = Buffer::Space::input,
        .at = i,
        .alignment = options.alignments.empty() ? options.alignment : options.alignments[i],
        .is_guarded = true,
        .is_resident = !options.resident.empty() && options.resident[i]};
    ports.inputs.push_back(out.add_buffer(input, graph.type(graph.inputs()[i])));
  }
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const Buffer output{
        .space = Buffer::Space::output,
        .at = i,
        .alignment = options.alignment,
        .is_resident = !options.resident_outputs.empty() && options.resident_outputs[i]};
    ports.outputs.push_back(out.add_buffer(output, graph.type(graph.outputs()[i])));
  }
  lower_into(out, graph, std::move(ports), options.rank);
  return list;
}

void lower_into(CommandBuilder& out, const ir::Graph& graph, Ports ports, std::optional<int> rank) {
  Lowering(graph, out, std::move(ports), rank).run();
}

}  // namespace gradatim::lowering
