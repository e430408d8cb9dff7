#include "backends/cpu/passes/vector_products.h"

#include <algorithm>

#include "base/dtype.h"
#include "ir/contraction.h"
#include "passes/core/rewriter.h"

namespace gradatim::cpu {
namespace {

using namespace passes;
using ir::OpKind;
using ir::Value;

// Smaller matrices are in the cache, where a register tile is as quick.
constexpr std::int64_t kLargeMatrix = std::int64_t{1} << 16;

// The operand that is such a matrix, if the other is a vector. The rows of a view may not be dense.
std::optional<std::size_t> matrix_operand(const ir::Graph& graph, const ir::Op& op) {
  const auto is_narrow = [&](Value value) { return is_half(graph.type(value).dtype); };
  if (op.kind != OpKind::contract || std::ranges::any_of(op.operands, is_narrow)) return {};
  const ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
  for (const std::size_t i : {0, 1}) {
    const Value matrix = op.operands[i];
    const ir::Type& type = graph.type(matrix);
    if (type.rank() != 2 || type.numel() < kLargeMatrix || behind_views(graph, matrix) != matrix)
      continue;
    const std::string& own = i == 0 ? terms.a : terms.b;
    const std::string& others = i == 0 ? terms.b : terms.a;
    const bool sums_each_row =
        others.find(own[0]) == std::string::npos && terms.out.find(own[1]) == std::string::npos;
    if (sums_each_row && graph.type(op.operands[1 - i]).numel() == type.shape[1]) return i;
  }
  return {};
}

Value add_row_sums(Builder& out, Value matrix, Value vector) {
  const Shape shape = out.type(matrix).shape;
  const Value rows =
      out.add(OpKind::broadcast, {out.reshape(vector, {1, shape[1]})}, {{"shape", shape}});
  return out.add(OpKind::reduce_sum, {out.add(OpKind::mul, {matrix, rows})},
                 {{"axes", ir::Integers{1}}});
}

}  // namespace

ir::Graph reduce_vector_products(const ir::Graph& graph) {
  Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (const std::optional<std::size_t> i = matrix_operand(graph, op)) {
      Builder builder(out.graph(), op.origin);
      const Value sums = add_row_sums(builder, out[op.operands[*i]], out[op.operands[1 - *i]]);
      out.bind(op.result(), builder.reshape(sums, graph.type(op.result()).shape));
    } else {
      out.keep(op);
    }
  }
  return out.finish();
}

}  // namespace gradatim::cpu
