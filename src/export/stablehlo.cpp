#include "export/stablehlo.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "export/shardy.h"
#include "export/stablehlo_ops.h"
#include "ir/attention.h"
#include "ir/scan.h"
#include "passes/simplify/half_products.h"

namespace gradatim::stablehlo {
namespace {

using ir::OpKind;

std::vector<ir::Type> types_of(const Values& values) {
  std::vector<ir::Type> types;
  for (const Value& value : values) types.push_back(value.type);
  return types;
}

Values pick(const Values& values, const std::vector<ir::Value>& chosen) {
  Values picked;
  for (const ir::Value value : chosen) picked.push_back(values[value]);
  return picked;
}

// A product of two values that were widened from one half type reads them as they are stored, so
// that XLA keeps no f32 copy for it.
std::vector<ir::Value> operands_as_stored(const ir::Graph& graph, const ir::Op& op) {
  if (op.kind != OpKind::contract) return op.operands;
  const ir::Value a = passes::before_widening(graph, op.operands[0]);
  const ir::Value b = passes::before_widening(graph, op.operands[1]);
  return graph.type(a).dtype == graph.type(b).dtype ? ir::Values{a, b} : op.operands;
}

// The `widened_from` of the op's result, if it only moves its operands' elements.
std::optional<DType> moved_half(OpKind kind, const Values& operands) {
  switch (kind) {
    case OpKind::reshape:
    case OpKind::broadcast:
    case OpKind::transpose:
    case OpKind::slice:
    case OpKind::gather:
    case OpKind::mark_sharding: return operands[0].widened_from;
    case OpKind::concat:
    case OpKind::stack: {
      const auto is_alike = [&](const Value& x) {
        return x.widened_from == operands[0].widened_from;
      };
      return std::ranges::all_of(operands, is_alike) ? operands[0].widened_from : std::nullopt;
    }
    default: return std::nullopt;
  }
}

// The dtype that the composite lets a device round the operands of its products to.
std::optional<DType> half_of_attention(const ir::Op& composite) {
  if (!composite.attributes.text("name").starts_with("attention")) return std::nullopt;
  return ir::Attention::of(composite.attributes).half;
}

// The attributes of an argument or a result.
using Notes = std::vector<std::string>;

std::string with_notes(const std::string& text, const Notes& notes) {
  return notes.empty() ? text : fmt::format("{} {{{}}}", text, fmt::join(notes, ", "));
}

class Translator {
 public:
  std::string module(const ir::Graph& graph, std::span<const TensorSpec> specs,
                     std::span<const ir::Marking> markings) && {
    Values inputs;
    for (const ir::Value input : graph.inputs()) inputs.push_back(out_.fresh(graph.type(input)));
    ok_ = out_.constant({DType::boolean, {}}, true);
    Values results = region(graph, inputs, nullptr);

    std::vector<Notes> input_notes(inputs.size());
    for (std::size_t i = 0; i < markings.size(); ++i) {
      const bool is_state = i < specs.size() && specs[i].kind != TensorKind::user_input;
      input_notes[i].push_back(shardy_.attribute(markings[i], is_state));
    }
    std::vector<std::string> returned;
    for (const Value& result : results) returned.push_back(spell(result.type));
    out_.locate({.phase = Phase::update}, "store");
    for (const std::size_t i : stored_inputs(graph)) {
      // The new value has the old one's sharding, so that it can take its memory.
      returned.push_back(with_notes(spell(inputs[i].type), input_notes[i]));
      input_notes[i].push_back(fmt::format("tf.aliasing_output = {} : i32", results.size()));
      // A step that fails changes no state.
      const Value& stored = stores_.at(inputs[i].name);
      results.push_back(failures_.empty() ? stored : out_.select(ok_, stored, inputs[i]));
    }
    returned.push_back(spell(ok_.type));
    results.push_back(ok_);
    out_.add_return("func.return", results);

    std::vector<std::string> arguments;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      arguments.push_back(
          with_notes(inputs[i].name + ": " + spell(inputs[i].type), input_notes[i]));
      if (i < specs.size()) arguments.back() += " loc(" + quote(specs[i].name) + ")";
    }
    return fmt::format(
        "module @gradatim attributes {{mhlo.num_partitions = {} : i32, mhlo.num_replicas = 1 : "
        "i32, gradatim.failures = [{}]}} {{\n"
        "{}  func.func public @main(\n      {}\n  ) -> ({}) {{\n{}  }}\n}}\n",
        shardy_.devices(), fmt::join(failures_, ", "), shardy_.meshes(),
        fmt::join(arguments, ",\n      "), fmt::join(returned, ", "), out_.text());
  }

 private:
  // The ops of a composite's body have no origin of their own, and take that of the `composite`.
  Values region(const ir::Graph& graph, const Values& inputs, const ir::Origin* composite) {
    Values values(graph.value_count());
    for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]] = inputs[i];
    for (const ir::Op& op : graph.ops()) {
      const ir::Origin& origin = composite != nullptr ? *composite : op.origin;
      out_.locate(origin, info(op.kind).name);
      const Values operands = pick(values, operands_as_stored(graph, op));
      Values results = translate(graph, op, operands, origin);
      if (const std::optional<DType> half = moved_half(op.kind, operands))
        results[0].widened_from = half;
      for (std::size_t i = 0; i < results.size(); ++i) values[op.results[i]] = results[i];
    }
    return pick(values, graph.outputs());
  }

  Values translate(const ir::Graph& graph, const ir::Op& op, const Values& operands,
                   const ir::Origin& origin) {
    switch (op.kind) {
      case OpKind::store: stores_.emplace(operands[0].name, operands[1]); return {};
      case OpKind::check:
        require(operands[0], fmt::format("{}\n  {}", op.attributes.text("text"), describe(origin)));
        return {};
      case OpKind::print: return {};
      case OpKind::mark_sharding: return {shardy_.constrain(out_, op, operands[0])};
      case OpKind::composite: return expand(op, operands, origin);
      case OpKind::contract:
        return {translate_plain(out_, op, rounded(operands), graph.type(op.result()))};
      case OpKind::scan: return loop(ir::Scan::of(op), operands);
      case OpKind::optimization_barrier: return barrier(operands);
      default:
        if (may_fail(op)) {
          require_in_range(operands[1], operands[0].type.shape[op.attributes.integer("axis")],
                           origin);
        }
        return {translate_plain(out_, op, operands, graph.type(op.result()))};
    }
  }

  Values expand(const ir::Op& composite, const Values& operands, const ir::Origin& origin) {
    const std::optional<DType> outer = std::exchange(round_to_, half_of_attention(composite));
    Values results = region(composite.body->graph, operands, &origin);
    round_to_ = outer;
    return results;
  }

  Values rounded(Values operands) {
    if (!round_to_) return operands;
    for (Value& operand : operands) operand = out_.convert(operand, *round_to_);
    return operands;
  }

  Values barrier(const Values& operands) {
    if (operands.empty()) return {};
    Values results = out_.add({"optimization_barrier", operands, types_of(operands)});
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i].widened_from = operands[i].widened_from;
    return results;
  }

  void require(const Value& condition, std::string_view message) {
    const std::string quoted = quote(message);
    if (std::ranges::count(failures_, quoted) == 0) failures_.push_back(quoted);
    ok_ = out_.map("and", {ok_, condition});
  }

  void require_in_range(const Value& indices, std::int64_t extent, const ir::Origin& origin) {
    const Value inside = out_.map("and", {out_.compare("GE", indices, out_.like(indices, 0)),
                                          out_.compare("LT", indices, out_.like(indices, extent))});
    ir::Integers axes(indices.type.rank());
    std::iota(axes.begin(), axes.end(), 0);
    require(out_.reduce("and", inside, out_.like(ok_, true), axes),
            fmt::format("an index is out of range for an axis of extent {}, {}. Indices, token ids "
                        "and labels must be at least 0 and less than the extent",
                        extent, describe(origin)));
  }

  // The loop's state is the carries, the ys so far, the steps done, and `ok_`.
  // Its body reads the xs and the consts from outside.
  Values loop(const ir::Scan& scan, const Values& operands) {
    Values state(operands.begin(), operands.begin() + std::ssize(scan.operands.carries));
    for (const ir::Value y : scan.outputs().ys) {
      state.push_back(out_.constant(ir::stacked(scan.graph().type(y), scan.length), 0));
    }
    if (scan.length == 0) return state;

    const std::size_t done = state.size();
    const Value outer_ok = ok_;
    state.push_back(out_.constant({DType::i64, {}}, 0));
    state.push_back(ok_);
    const auto condition = [&](const Values& now) {
      return Values{out_.compare("LT", now[done], out_.like(now[done], scan.length))};
    };
    bool can_fail = false;
    Values next;
    const auto body = [&](const Values& now) {
      ok_ = now.back();
      next = step(scan, operands, now, now[done]);
      next.push_back(out_.map("add", {now[done], out_.like(now[done], 1)}));
      next.push_back(ok_);
      can_fail = ok_.name != now.back().name;
      return next;
    };
    state = out_.add({"while", state, types_of(state), "", {condition, body}, types_of(state)});
    ok_ = can_fail ? state.back() : outer_ok;
    state.resize(done);
    for (std::size_t y = scan.operands.carries.size(); y < done; ++y)
      state[y].widened_from = next[y].widened_from;
    return state;
  }

  // Returns the next carries, and the ys with one more row.
  Values step(const ir::Scan& scan, Values inputs, const Values& state, const Value& done) {
    const Value t =
        scan.reverse ? out_.map("subtract", {out_.like(done, scan.length - 1), done}) : done;
    const std::size_t carries = scan.operands.carries.size();
    std::copy_n(state.begin(), carries, inputs.begin());
    for (std::size_t i = carries; i < carries + scan.operands.xs.size(); ++i)
      inputs[i] = row(inputs[i], t);

    Values next = region(scan.graph(), inputs, nullptr);
    out_.locate(scan.origin, "scan");
    for (std::size_t i = carries; i < next.size(); ++i) next[i] = with_row(state[i], t, next[i]);
    return next;
  }

  // `operands`, and then the position of the first element of row `t`.
  Values at_row(Values operands, const Value& t) {
    const int rank = operands.front().type.rank();
    operands.push_back(t);
    if (rank > 1) operands.resize(operands.size() + rank - 1, out_.like(t, 0));
    return operands;
  }

  Value row(const Value& xs, const Value& t) {
    const ir::Type type = ir::unstacked(xs.type);
    const ir::Type one = ir::stacked(type, 1);
    Value x = out_.reshape(
        out_.add("dynamic_slice", at_row({xs}, t), one, "slice_sizes = " + spell(one.shape)),
        type.shape);
    x.widened_from = xs.widened_from;
    return x;
  }

  Value with_row(const Value& ys, const Value& t, const Value& y) {
    Value updated =
        out_.add("dynamic_update_slice",
                 at_row({ys, out_.reshape(y, ir::stacked(y.type, 1).shape)}, t), ys.type);
    // The other rows are zeros, or the same value at other steps.
    updated.widened_from = y.widened_from;
    return updated;
  }

  Writer out_;
  Shardy shardy_;
  // The messages of the checks, quoted.
  std::vector<std::string> failures_;
  // Whether every check and index so far was good.
  Value ok_;
  // Within attention on bf16 or f16: what the operands of its products are rounded to.
  std::optional<DType> round_to_;
  // By the name of the input.
  std::map<std::string, Value> stores_;
};

}  // namespace

std::string print(const ir::Graph& graph, std::span<const TensorSpec> specs,
                  std::span<const ir::Marking> markings) {
  return Translator().module(graph, specs, markings);
}

}  // namespace gradatim::stablehlo
