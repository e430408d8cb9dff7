#include "passes/composites/long_products.h"

#include <algorithm>
#include <optional>

#include "ir/contraction.h"
#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

// A sum of fewer terms loses about as much as one of the shorter products would.
constexpr std::int64_t kLongSum = 8192;
constexpr std::int64_t kLeastTerms = 128;
// A wider product would lose speed, and other libraries do not sum it more exactly either.
constexpr std::int64_t kThinResult = 1024;
constexpr std::int64_t kMostParts = 1024;
// Of all the shorter products together.
constexpr std::int64_t kMostResults = std::int64_t{1} << 18;

// The summed axis that is cut, into `parts` ranges of `size` and a shorter rest.
struct SumCut {
  char letter;
  std::int64_t parts, size;
};

std::optional<SumCut> cut_for(const ir::Graph& graph, const ir::Op& op) {
  if (op.kind != OpKind::contract) return {};
  const ir::Type& a = graph.type(op.operands[0]);
  const ir::Type& b = graph.type(op.operands[1]);
  const ir::Type& result = graph.type(op.result());
  if (result.dtype != DType::f32 || std::max({a.rank(), b.rank(), result.rank()}) == kMaxRank)
    return {};

  const ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
  std::int64_t rows = 1;
  std::int64_t depth = 1;
  std::pair<std::int64_t, char> longest{1, ' '};
  for (int axis = 0; axis < a.rank(); ++axis) {
    const char letter = terms.a[axis];
    if (terms.b.find(letter) == std::string::npos) rows *= a.shape[axis];
    if (terms.out.find(letter) != std::string::npos) continue;
    depth *= a.shape[axis];
    longest = std::max(longest, {a.shape[axis], letter});
  }
  if (depth < kLongSum) return {};
  const std::int64_t columns = result.numel() / (a.numel() / depth);
  if (rows > 1 && columns > 1 && rows * columns > kThinResult) return {};
  const auto [extent, letter] = longest;
  const std::int64_t parts =
      std::min({extent, depth / kLeastTerms, kMostParts, kMostResults / result.numel()});
  if (parts < 2) return {};
  const std::int64_t size = ceil_div(extent, parts);
  return SumCut{letter, extent / size, size};
}

Value add_in_parts(Builder& out, const ir::Op& op, const SumCut& cut) {
  ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
  const char part = terms.unused_letter();
  const std::int64_t covered = cut.parts * cut.size;
  std::vector<Value> parts;
  std::vector<Value> rests;
  for (const std::size_t i : {0, 1}) {
    std::string& letters = i == 0 ? terms.a : terms.b;
    const int axis = static_cast<int>(letters.find(cut.letter));
    Shape shape = out.type(op.operands[i]).shape;
    if (shape[axis] > covered)
      rests.push_back(out.slice(op.operands[i], covered, shape[axis] - covered, axis));
    shape[axis] = cut.size;
    shape.insert(shape.begin() + axis, cut.parts);
    letters.insert(letters.begin() + axis, part);
    parts.push_back(out.reshape(out.slice(op.operands[i], 0, covered, axis), shape));
  }
  terms.out.insert(terms.out.begin(), part);
  ir::Attributes attributes = op.attributes;
  attributes.set("spec", terms.spec());
  const Value sum = out.sum_away(out.add(op.kind, parts, std::move(attributes)));
  if (rests.empty()) return sum;
  return out.add(OpKind::add, {sum, out.add(op.kind, rests, op.attributes)});
}

}  // namespace

ir::Graph split_long_products(const ir::Graph& graph) {
  Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (const std::optional<SumCut> cut = cut_for(graph, op)) {
      Builder builder(out.graph(), op.origin);
      out.bind(op.result(), add_in_parts(builder, out.translate(op), *cut));
    } else {
      out.keep(op);
    }
  }
  return out.finish();
}

}  // namespace gradatim::passes
