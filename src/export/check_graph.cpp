#include "export/check_graph.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "export/check_composite.h"
#include "export/manifest.h"
#include "ir/text.h"
#include "passes/composites/full_precision.h"

namespace gradatim::gstep {
namespace {

using ir::OpKind;

// Leaves room for what the passes add.
constexpr double kMaxBytes = 0x1p56;

// Whether the graph or one of its scans holds a composite.
bool holds_composite(const ir::Graph& graph) {
  return std::ranges::any_of(graph.ops(), [](const ir::Op& op) {
    return op.kind == OpKind::composite || (op.body && holds_composite(op.body->graph));
  });
}

void check_op(const ir::Graph& graph, const ir::Op& op, bool in_composite) {
  if (op.kind == OpKind::fusion || op.kind == OpKind::parallel || needs_ranks(op.kind))
    fail("only the compiler makes a fusion, a parallel or an op between ranks");
  for (const char* name :
       {"cached_bytes", "checked", "nan", "native", "on_chip", "sealed", "staged"}) {
    if (op.attributes.find(name) != nullptr)
      fail("only the compiler makes the attribute `{}`", name);
  }
  const auto is_narrow = [&](ir::Value value) { return is_half(graph.type(value).dtype); };
  if (op.kind == OpKind::contract && std::ranges::any_of(op.operands, is_narrow))
    fail("only the compiler makes a contract of f16 or bf16 operands");
  if (op.kind == OpKind::composite) {
    check_composite(graph, op);
    // It is expanded after the others, so one inside it would never be.
    if (passes::is_full_precision(op) && holds_composite(op.body->graph))
      fail("a composite of full precision may hold no composite");
  } else if (op.body && in_composite && op.kind != OpKind::scan) {
    fail("a composite may hold no {}", info(op.kind).name);
  }
}

// Returns the bytes that all its values would take together. The parser has bounded the depth.
double check_region(const ir::Graph& graph, bool in_composite) {
  double bytes = 0;
  for (ir::Value value = 0; value < graph.value_count(); ++value) {
    bytes += static_cast<double>(graph.type(value).bytes());
  }
  for (const ir::Op& op : graph.ops()) {
    try {
      check_op(graph, op, in_composite);
    } catch (const Error& error) {
      fail("{}, in\n  {}", error.what(), ir::print(graph, op));
    }
    if (!op.body) continue;
    const std::int64_t repeats = op.kind == OpKind::scan ? op.attributes.integer("length") : 1;
    bytes += static_cast<double>(std::max<std::int64_t>(repeats, 1)) *
             (1 + check_region(op.body->graph, in_composite || op.kind == OpKind::composite));
  }
  return bytes;
}

void check_types(const ir::Graph& graph, const std::vector<ir::Value>& values,
                 const std::vector<TensorSpec>& specs, std::string_view what) {
  if (values.size() != specs.size()) {
    fail("it has {} {}s, but the manifest lists {}", values.size(), what, specs.size());
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (graph.type(values[i]) == type_of(specs[i])) continue;
    fail("its {} {:?} is {}, but the manifest says {}", what, specs[i].name,
         ir::to_string(graph.type(values[i])), ir::to_string(type_of(specs[i])));
  }
}

}  // namespace

void check_recorded(const ir::Graph& graph) {
  if (check_region(graph, /*in_composite=*/false) > kMaxBytes) {
    fail("its values, over all the steps of its scans, are past the limit of 2^56 bytes");
  }
}

void check_against(const ir::Graph& graph, const Signature& signature) {
  check_types(graph, graph.inputs(), signature.inputs, "input");
  check_types(graph, graph.outputs(), signature.results, "result");

  std::vector<std::string> writes;
  for (const std::size_t position : stored_inputs(graph)) {
    const TensorSpec& target = signature.inputs[position];
    if (target.kind != TensorKind::parameter && target.kind != TensorKind::buffer) {
      fail("it writes the {} {:?}, which is not state", gradatim::to_string(target.kind),
           target.name);
    }
    writes.push_back(target.name);
  }
  if (writes != signature.writes) {
    const auto [actual, listed] = std::ranges::mismatch(writes, signature.writes);
    fail("it and the manifest differ on what it writes, first at {:?}",
         actual != writes.end() ? *actual : *listed);
  }
}

}  // namespace gradatim::gstep
