// The ways in which a value is sharded over the ranks, and the ops that lead from one to another.
#pragma once

#include <optional>

#include "passes/core/builder.h"

namespace gradatim::passes {

struct Layout {
  enum class Kind : std::uint8_t {
    // Each rank has all of it.
    replicated,
    // `axis` is `outer` batches, one after another, and each rank has its rows of each.
    batch_sharded,
    // The axes from `axis` on are one, padded to a multiple of the ranks. Each has its share.
    flat_sharded,
    // Each rank has one term, and the value is their sum.
    partial,
  };

  Kind kind = Kind::replicated;
  int axis = 0;
  std::int64_t outer = 1;

  static Layout batch_sharded(int axis, std::int64_t outer = 1) {
    return {Kind::batch_sharded, axis, outer};
  }
  static Layout flat_sharded(int axis = 0) { return {Kind::flat_sharded, axis}; }
  static Layout partial() { return {Kind::partial}; }

  bool is_replicated() const { return kind == Kind::replicated; }
  bool is_batch_sharded() const { return kind == Kind::batch_sharded; }
  bool is_flat_sharded() const { return kind == Kind::flat_sharded; }
  bool is_partial() const { return kind == Kind::partial; }
  bool is_sharded() const { return is_batch_sharded() || is_flat_sharded(); }
  // The same sharding, after `count` axes have been added in front.
  Layout shifted(int count) const {
    return is_sharded() ? Layout{kind, axis + count, outer} : *this;
  }

  auto operator<=>(const Layout&) const = default;
};

// What one rank holds.
ir::Type local_type(ir::Type type, const Layout& layout, int ranks);

// The layout in which each rank has the same elements of a reshaped value, if there is one.
std::optional<Layout> reshaped_layout(const Layout& layout, const Shape& from, const Shape& to,
                                      int ranks);

// Adds ops to the graph of one rank. Each `type` is that of the whole value.
class RankBuilder : public Builder {
 public:
  RankBuilder(ir::Graph& graph, const ir::Origin& origin, int ranks)
      : Builder(graph, origin), ranks_(ranks) {}

  // From batch-sharded or flat-sharded to replicated, and back.
  ir::Value gather(ir::Value part, const ir::Type& type, const Layout& layout);
  ir::Value own_shard(ir::Value whole, const Layout& layout);
  // From partial to flat-sharded.
  ir::Value scatter(ir::Value term);
  // Sends every rank's `x` to every other, and applies the reduction to them.
  ir::Value combine(ir::Value x, ir::OpKind reduction);
  // From replicated to partial.
  ir::Value as_partial(ir::Value whole);

  // For each element that this rank has of a batch-sharded value: its position along `axis` in the
  // whole, and its row-major index there.
  ir::Value positions(const Shape& shape, const Layout& layout, int axis);
  ir::Value indices(const Shape& shape, const Layout& layout);
  // A flat shard, with its padding replaced by what the reduction ignores.
  ir::Value without_padding(ir::Value part, const ir::Type& whole, ir::OpKind reduction);

  // Broadcasts one element.
  ir::Value splat(ir::Value x, const Shape& shape);

 private:
  ir::Value integers(const Shape& shape, std::int64_t value);
  ir::Value iota(const Shape& shape, int axis);
  // The rank times `factor`, everywhere.
  ir::Value rank_times(std::int64_t factor, const Shape& shape);

  std::int64_t ranks_;
};

}  // namespace gradatim::passes
