#include "backends/cuda/passes/joinable_products.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "base/dtype.h"
#include "ir/contraction.h"
#include "passes/core/rewriter.h"
#include "passes/simplify/half_products.h"

namespace gradatim::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

constexpr int kResult = 2;
// Tensor cores and vector loads need each part to start at a multiple of 16 bytes.
constexpr std::int64_t kPartMultiple = 8;
// A launch takes about as long as moving so many bytes.
constexpr std::int64_t kLaunchBytes = std::int64_t{6} << 20;
// A product that sums so many terms takes longer to multiply than to add to its result.
constexpr std::int64_t kLongSum = 512;

// Whether the value is a stored matrix, or one converted, rearranged or gathered from ranks. A
// slice does not count: chunks are cut in order to save memory, and joining them would undo that.
bool is_weight(const ir::Graph& graph, Value value) {
  if (graph.type(value).rank() != 2) return false;
  for (const Op* op = graph.producer(value); op != nullptr; op = graph.producer(value)) {
    if (op->kind == OpKind::optimization_barrier) {
      value = op->operands[value - op->results.front()];
    } else if (op->kind == OpKind::convert || op->kind == OpKind::transpose ||
               op->kind == OpKind::reshape || op->kind == OpKind::all_gather) {
      value = op->operands[0];
    } else {
      return false;
    }
  }
  return true;
}

// A product with a weight matrix, which has one axis that is summed and one that is not.
struct Projection {
  int weight;
  char summed;
  char free;

  static std::optional<Projection> of(const ir::Graph& graph, const Op& op) {
    if (op.kind != OpKind::contract || !is_floating(graph.type(op.result()).dtype)) return {};
    const int weight = is_weight(graph, op.operands[1]) ? 1 : 0;
    if (!is_weight(graph, op.operands[weight])) return {};
    const ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
    const std::string& letters = weight == 0 ? terms.a : terms.b;
    for (const int axis : {0, 1}) {
      if (axis_of_letter(op, kResult, letters[axis]) < 0 &&
          axis_of_letter(op, 1 - weight, letters[1 - axis]) < 0)
        return Projection{weight, letters[axis], letters[1 - axis]};
    }
    return {};
  }
};

class JoinFinder {
 public:
  JoinFinder(const ir::Graph& graph, std::span<const Value> hoisted)
      : graph_(graph),
        hoisted_(hoisted),
        readers_(graph.value_count()),
        is_output_(graph.value_count()),
        depth_(graph.value_count()),
        is_joined_(graph.value_count()) {
    for (const Value output : graph.outputs())
      is_output_[passes::behind_views(graph, output)] = true;
    for (const Op& op : graph.ops()) {
      int depth = 0;
      for (const Value operand : op.operands) {
        readers_[operand].push_back(&op);
        depth = std::max(depth, depth_[operand]);
      }
      for (const Value result : op.results) depth_[result] = depth + (is_large(op) ? 1 : 0);
    }
  }

  std::vector<ProductJoin> run() && {
    collect_neighbours(&JoinFinder::as_sibling);
    const std::size_t first_sum = joins_.size();
    collect_neighbours(&JoinFinder::as_term);
    for (const std::size_t i : std::views::iota(first_sum, joins_.size())) {
      // In the order of the forward pass, so that both can read one concat of the weights.
      std::ranges::stable_sort(joins_[i].members, {}, [&](const Op* member) {
        return member->operands[Projection::of(graph_, *member)->weight];
      });
      add_weight_gradients(ProductJoin(joins_[i]));
    }
    return std::move(joins_);
  }

 private:
  // What a product could be joined on: the operand that it shares, or the sum that it is a term of.
  struct Candidate {
    Value common;
    char letter;
  };
  using Rule = std::optional<Candidate> (JoinFinder::*)(const Op&, const Projection&) const;

  static bool is_large(const Op& op) { return op.kind == OpKind::contract || op.body != nullptr; }
  std::int64_t bytes(Value value) const { return graph_.type(value).bytes(); }

  // ---- Costs, in bytes moved

  std::int64_t cost_of_copy(Value value) const { return 2 * bytes(value) + kLaunchBytes; }

  std::int64_t cost_as_part(Value value) const {
    Value source = value;
    while (graph_.producer(source) != nullptr && graph_.producer(source)->kind == OpKind::reshape)
      source = graph_.producer(source)->operands[0];
    const Op* op = graph_.producer(source);
    const bool is_free = op == nullptr
                             ? std::ranges::count(hoisted_, source) > 0
                             : info(op->kind).op_class == ir::OpClass::pointwise ||
                                   op->kind == OpKind::contract || op->kind == OpKind::concat;
    return is_free ? 0 : cost_of_copy(value);
  }

  // A product can write straight into an output, but a slice of one has to be copied there.
  std::int64_t cost_as_slice(Value value) const {
    return is_output_[value] ? cost_of_copy(value) : 0;
  }

  // ---- Candidates

  std::int64_t extent_of(const Op& op, int operand, char letter) const {
    return graph_.type(op.operands[operand]).shape[axis_of_letter(op, operand, letter)];
  }

  bool is_aligned(const Op& op, int operand, char letter) const {
    return extent_of(op, operand, letter) % kPartMultiple == 0;
  }

  // Whether its one reader, but for a conversion, adds it to another product or sum.
  bool is_added_to(Value value) const {
    const auto only_reader = [&](Value x) {
      return readers_[x].size() == 1 ? readers_[x][0] : nullptr;
    };
    const Op* reader = only_reader(value);
    if (reader != nullptr && reader->kind == OpKind::convert)
      reader = only_reader(reader->result());
    return reader != nullptr && reader->kind == OpKind::add &&
           std::ranges::all_of(reader->operands, [&](Value term) {
             const Op* op = graph_.producer(passes::before_widening(graph_, term));
             return op != nullptr && (op->kind == OpKind::contract || op->kind == OpKind::add);
           });
  }

  std::optional<Candidate> as_sibling(const Op& op, const Projection& product) const {
    const Value shared = op.operands[1 - product.weight];
    const std::int64_t copy = cost_as_part(op.operands[product.weight]);
    // Another product cannot add to a slice in place, as an adapter does to its layer's result.
    if (!is_aligned(op, product.weight, product.free) || (copy > 0 && is_added_to(op.result())) ||
        copy + cost_as_slice(op.result()) > bytes(shared) + kLaunchBytes)
      return {};
    return Candidate{shared, product.free};
  }

  std::optional<Candidate> as_term(const Op& op, const Projection& product) const {
    Value sum = op.result();
    while (!is_output_[sum] && readers_[sum].size() == 1 && readers_[sum][0]->kind == OpKind::add)
      sum = readers_[sum][0]->result();
    const std::int64_t cost = cost_as_part(op.operands[0]) + cost_as_part(op.operands[1]);
    const bool is_long = extent_of(op, product.weight, product.summed) >= kLongSum;
    if (sum == op.result() || !is_aligned(op, product.weight, product.summed) ||
        cost > 2 * bytes(sum) + kLaunchBytes ||
        (is_long && cost_as_part(op.operands[product.weight]) > 0))
      return {};
    return Candidate{sum, product.summed};
  }

  // Equal for products that can be one op. Those of equal depth cannot depend on one another, even
  // through other joins.
  Hash kind_of(const Op& op, const Candidate& candidate) const {
    Hasher hasher;
    op.attributes.hash_into(hasher);
    hasher.add(static_cast<int>(op.origin.phase));
    hasher.add(depth_[op.result()]);
    hasher.add(candidate.common);
    hasher.add(static_cast<int>(candidate.letter));
    for (const Value operand : op.operands)
      hasher.add(static_cast<int>(graph_.type(operand).dtype));
    return hasher.finish();
  }

  // Joining holds back each member until the last, and so keeps their operands alive. They must
  // therefore be neighbours: only products that follow directly from them may lie between.
  void collect_neighbours(Rule rule) {
    std::map<Hash, std::size_t> open;
    std::vector<ProductJoin> found;
    for (const Op& op : graph_.ops()) {
      if (!is_large(op)) continue;
      std::erase_if(open, [&](const auto& entry) {
        const Value first = found[entry.second].members[0]->result();
        return op.kind != OpKind::contract || depth_[op.result()] > depth_[first] + 1;
      });
      const std::optional<Projection> product = Projection::of(graph_, op);
      if (!product || is_joined_[op.result()]) continue;
      const std::optional<Candidate> candidate = (this->*rule)(op, *product);
      if (!candidate) continue;
      const auto [entry, is_new] = open.try_emplace(kind_of(op, *candidate), found.size());
      if (is_new) found.push_back({.letter = candidate->letter});
      found[entry->second].members.push_back(&op);
    }
    for (ProductJoin& join : found) add(std::move(join));
  }

  void add(ProductJoin join) {
    if (join.members.size() < 2) return;
    for (const Op* member : join.members) is_joined_[member->result()] = true;
    joins_.push_back(std::move(join));
  }

  // ---- Weight gradients

  // Whether `accumulate_products` may want to add the product to others in place.
  bool is_accumulated(Value result) const {
    return std::ranges::any_of(readers_[result], [&](const Op* reader) {
      return reader->kind == OpKind::add && graph_.producer(reader->operands[0]) != nullptr &&
             graph_.producer(reader->operands[1]) != nullptr;
    });
  }

  // The reader as a product that keeps `axis` of `cotangent`, and shares its other operand.
  std::optional<Candidate> as_weight_gradient(const Op& op, Value cotangent, int axis) const {
    if (op.kind != OpKind::contract || is_joined_[op.result()] || is_accumulated(op.result()))
      return {};
    const int own = op.operands[0] == cotangent ? 0 : 1;
    const ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
    const char letter = (own == 0 ? terms.a : terms.b)[axis];
    const Value shared = op.operands[1 - own];
    if (axis_of_letter(op, 1 - own, letter) >= 0 ||
        cost_as_slice(op.result()) > bytes(shared) + kLaunchBytes)
      return {};
    return Candidate{shared, letter};
  }

  // These reuse the joined cotangents of `sum`, so each of those must have one.
  void add_weight_gradients(const ProductJoin& sum) {
    std::map<Hash, std::size_t> kinds;
    std::vector<ProductJoin> found;
    for (std::size_t i = 0; i < sum.members.size(); ++i) {
      const Op& term = *sum.members[i];
      const std::optional<Projection> product = Projection::of(graph_, term);
      if (!product) return;
      const Value cotangent = term.operands[1 - product->weight];
      const int axis = axis_of_letter(term, 1 - product->weight, sum.letter);
      for (const Op* reader : readers_[cotangent]) {
        const std::optional<Candidate> candidate = as_weight_gradient(*reader, cotangent, axis);
        if (!candidate) continue;
        const auto [entry, is_new] = kinds.try_emplace(kind_of(*reader, *candidate), found.size());
        if (is_new) found.push_back({.letter = candidate->letter});
        std::vector<const Op*>& members = found[entry->second].members;
        if (members.size() == i && std::ranges::count(members, reader) == 0)
          members.push_back(reader);
      }
    }
    for (ProductJoin& join : found) {
      if (join.members.size() == sum.members.size()) add(std::move(join));
    }
  }

  const ir::Graph& graph_;
  std::span<const Value> hoisted_;
  // For each value.
  std::vector<std::vector<const Op*>> readers_;
  std::vector<bool> is_output_;
  // The products, composites and loops on the longest path to it.
  std::vector<int> depth_;
  std::vector<bool> is_joined_;
  std::vector<ProductJoin> joins_;
};

}  // namespace

int axis_of_letter(const Op& product, int term, char letter) {
  const ir::Contraction terms = ir::Contraction::parse(product.attributes.text("spec"));
  const std::size_t axis = (term == 0 ? terms.a : term == 1 ? terms.b : terms.out).find(letter);
  return axis == std::string::npos ? -1 : static_cast<int>(axis);
}

std::vector<ProductJoin> find_joinable_products(const ir::Graph& graph,
                                                std::span<const Value> hoisted) {
  return JoinFinder(graph, hoisted).run();
}

}  // namespace gradatim::cuda
