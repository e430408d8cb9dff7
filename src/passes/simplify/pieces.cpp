#include "passes/simplify/pieces.h"

#include <algorithm>
#include <memory>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

struct Deferred;
using DeferredPtr = std::shared_ptr<Deferred>;

// A range of `source` along one axis, or zeros if that is null.
struct Piece {
  DeferredPtr source;
  std::int64_t start, size;
};
using Pieces = std::vector<Piece>;

// A tensor whose ops are added only once something reads it. It has a value, pieces or a view.
struct Deferred {
  ir::Type type;
  ir::Origin origin;
  Value value = ir::kNoValue;

  Pieces pieces;
  int axis = 0;
  // Of a slice: what it was cut from, and where.
  std::weak_ptr<Deferred> whole;
  std::int64_t start = 0;

  // Transposed into `order`, or reshaped if there is none.
  DeferredPtr viewed;
  ir::Integers order;
};

bool is_zeros(const Piece& piece) { return !piece.source; }
bool is_padded(const Deferred& x) { return std::ranges::any_of(x.pieces, is_zeros); }
bool views_padded(const Deferred& x) {
  return x.viewed && (is_padded(*x.viewed) || views_padded(*x.viewed));
}

Pieces pieces_of(const DeferredPtr& x, int axis) {
  if (!x->pieces.empty() && x->axis == axis) return x->pieces;
  const bool is_zero = x->pieces.size() == 1 && is_zeros(x->pieces[0]);
  return {{is_zero ? nullptr : x, 0, x->type.shape[axis]}};
}

void append_piece(Pieces& pieces, Piece piece) {
  if (piece.size == 0) return;
  if (!pieces.empty() && pieces.back().source == piece.source &&
      (is_zeros(piece) || pieces.back().start + pieces.back().size == piece.start)) {
    pieces.back().size += piece.size;
  } else {
    pieces.push_back(std::move(piece));
  }
}

// Takes pieces from the front of a list.
class PieceReader {
 public:
  explicit PieceReader(Pieces pieces) : pieces_(std::move(pieces)) {}

  bool is_done() const { return next_ == pieces_.size(); }
  const Piece& front() const { return pieces_[next_]; }

  // Moves so many positions to the end of `to`.
  void move(std::int64_t size, Pieces& to) {
    while (size > 0) {
      Piece& piece = pieces_[next_];
      const std::int64_t taken = std::min(size, piece.size);
      append_piece(to, {piece.source, piece.start, taken});
      piece.start += taken;
      piece.size -= taken;
      size -= taken;
      if (piece.size == 0) ++next_;
    }
  }
  void skip(std::int64_t size) {
    Pieces skipped;
    move(size, skipped);
  }

 private:
  Pieces pieces_;
  std::size_t next_ = 0;
};

class PieceJoiner {
 public:
  explicit PieceJoiner(const ir::Graph& graph)
      : graph_(graph), out_(graph), uses_(count_uses(graph)), values_(graph.value_count()) {}

  ir::Graph run() && {
    for (const Value input : graph_.inputs()) values_[input] = known(out_[input]);
    for (const ir::Op& op : graph_.ops()) {
      origin_ = op.origin;
      if (DeferredPtr deferred = defer(op)) {
        values_[op.result()] = std::move(deferred);
      } else {
        for (const Value operand : op.operands) out_.bind(operand, emit(values_[operand]));
        out_.keep(op);
        for (const Value result : op.results) values_[result] = known(out_[result]);
      }
      // Or the lists of all the steps together would be quadratic.
      for (const Value operand : op.operands) {
        if (--uses_[operand] == 0) values_[operand] = nullptr;
      }
    }
    for (const Value output : graph_.outputs()) out_.bind(output, emit(values_[output]));
    return out_.finish();
  }

 private:
  DeferredPtr make(ir::Type type) const {
    return std::make_shared<Deferred>(Deferred{.type = std::move(type), .origin = origin_});
  }

  DeferredPtr known(Value value) {
    DeferredPtr x = make(out_.graph().type(value));
    x->value = value;
    if (x->type.rank() > 0 && is_zero(out_.graph(), value))
      x->pieces = {{nullptr, 0, x->type.shape[0]}};
    return x;
  }

  // Null for an op that needs the values of its operands.
  DeferredPtr defer(const ir::Op& op) {
    if (op.operands.empty() || op.results.size() != 1) return nullptr;
    const ir::Type& type = graph_.type(op.result());
    if (type.numel() == 0) return known(Builder(out_.graph(), origin_).zeros(type));
    const DeferredPtr& x = values_[op.operands[0]];
    switch (op.kind) {
      case OpKind::stop_gradient:
      case OpKind::redirect_gradient: return x;
      case OpKind::reshape: return reshape(x, type);
      case OpKind::transpose: return transpose(x, op.attributes.integers("order"));
      case OpKind::slice: return op.attributes.integer("step") == 1 ? slice(x, op) : nullptr;
      case OpKind::concat: return concat(op);
      case OpKind::add: return add(x, values_[op.operands[1]]);
      default: return nullptr;
    }
  }

  // `like` has the shape of the result on the other axes.
  DeferredPtr join(ir::Type like, int axis, Pieces pieces) const {
    like.shape[axis] = 0;
    for (const Piece& piece : pieces) like.shape[axis] += piece.size;
    if (pieces.size() == 1 && pieces[0].source && pieces[0].source->type == like)
      return pieces[0].source;
    DeferredPtr x = make(std::move(like));
    x->pieces = std::move(pieces);
    x->axis = axis;
    return x;
  }

  DeferredPtr slice(const DeferredPtr& x, const ir::Op& op) const {
    const int axis = static_cast<int>(op.attributes.integer("axis"));
    if (op.attributes.integer("size") == x->type.shape[axis]) return x;
    PieceReader reader(pieces_of(x, axis));
    reader.skip(op.attributes.integer("start"));
    Pieces pieces;
    reader.move(op.attributes.integer("size"), pieces);
    const bool has_several = pieces.size() > 1;
    DeferredPtr part = join(x->type, axis, std::move(pieces));
    if (has_several) {
      part->whole = x;
      part->start = op.attributes.integer("start");
    }
    return part;
  }

  DeferredPtr concat(const ir::Op& op) const {
    const int axis = static_cast<int>(op.attributes.integer("axis"));
    Pieces pieces;
    for (const Value part : op.operands) {
      for (Piece& piece : pieces_of(values_[part], axis)) append_piece(pieces, std::move(piece));
    }
    return join(graph_.type(op.result()), axis, std::move(pieces));
  }

  // A view and its inverse cancel, so a write through a view finds the pieces of the last one.
  DeferredPtr reshape(DeferredPtr x, const ir::Type& type) const {
    if (x->viewed && x->order.empty()) x = x->viewed;
    if (x->type == type) return x;
    DeferredPtr view = make(type);
    view->viewed = std::move(x);
    return view;
  }

  DeferredPtr transpose(DeferredPtr x, ir::Integers order) const {
    if (!x->order.empty()) {
      for (std::int64_t& axis : order) axis = x->order[axis];
      x = x->viewed;
    }
    if (std::ranges::is_sorted(order)) return x;
    DeferredPtr view = make(x->type);
    for (std::size_t i = 0; i < order.size(); ++i) view->type.shape[i] = x->type.shape[order[i]];
    view->viewed = std::move(x);
    view->order = std::move(order);
    return view;
  }

  DeferredPtr add(const DeferredPtr& a, const DeferredPtr& b) {
    if (is_padded(*b) || is_padded(*a)) return add_pieces(a, b, is_padded(*b) ? b->axis : a->axis);
    if (views_padded(*b)) return add_before_view(a, *b);
    if (views_padded(*a)) return add_before_view(b, *a);
    const Value left = emit(a);
    return known(Builder(out_.graph(), origin_).add(OpKind::add, {left, emit(b)}));
  }

  DeferredPtr add_before_view(const DeferredPtr& x, const Deferred& view) {
    if (view.order.empty())
      return reshape(add(reshape(x, view.viewed->type), view.viewed), view.type);
    ir::Integers inverse(view.order.size());
    for (int axis = 0; axis < std::ssize(inverse); ++axis) inverse[view.order[axis]] = axis;
    return transpose(add(transpose(x, inverse), view.viewed), view.order);
  }

  // Adds only the ranges in which neither is zeros.
  DeferredPtr add_pieces(const DeferredPtr& a, const DeferredPtr& b, int axis) {
    PieceReader left(pieces_of(a, axis));
    PieceReader right(pieces_of(b, axis));
    const auto overlap = [&] {
      return !left.is_done() && !is_zeros(left.front()) && !is_zeros(right.front());
    };
    const auto shorter = [&] { return std::min(left.front().size, right.front().size); };
    Pieces sum;
    while (!left.is_done()) {
      if (!overlap()) {
        const std::int64_t size = shorter();
        const bool takes_right = is_zeros(left.front());
        (takes_right ? right : left).move(size, sum);
        (takes_right ? left : right).skip(size);
        continue;
      }
      Pieces of_a;
      Pieces of_b;
      while (overlap()) {
        const std::int64_t size = shorter();
        left.move(size, of_a);
        right.move(size, of_b);
      }
      const DeferredPtr both =
          add(join(a->type, axis, std::move(of_a)), join(b->type, axis, std::move(of_b)));
      append_piece(sum, {both, 0, both->type.shape[axis]});
    }
    return join(a->type, axis, std::move(sum));
  }

  Value emit(const DeferredPtr& x) {
    if (x->value != ir::kNoValue) return x->value;
    Builder out(out_.graph(), x->origin);
    if (x->viewed) {
      const Value viewed = emit(x->viewed);
      return x->value = x->order.empty()
                            ? out.reshape(viewed, x->type.shape)
                            : out.add(OpKind::transpose, {viewed}, {{"order", x->order}});
    }
    std::vector<Value> parts;
    for (const Piece& piece : x->pieces) {
      ir::Type type = x->type;
      type.shape[x->axis] = piece.size;
      parts.push_back(is_zeros(piece)
                          ? out.zeros(type)
                          : out.slice(emit(piece.source), piece.start, piece.size, x->axis));
    }
    if (parts.size() == 1) return x->value = parts[0];
    x->value = out.add(OpKind::concat, parts, {{"axis", x->axis}});
    keep_joined(x);
    return x->value;
  }

  // From now on `x` is one piece, also of what it was cut from. A loop that reads all that it has
  // written so far then joins two pieces in each step, and not all of them again.
  static void keep_joined(const DeferredPtr& x) {
    x->pieces.clear();
    const DeferredPtr whole = x->whole.lock();
    if (!whole || whole->pieces.empty()) return;
    const std::int64_t size = x->type.shape[x->axis];
    PieceReader reader(std::exchange(whole->pieces, {}));
    reader.move(x->start, whole->pieces);
    reader.skip(size);
    append_piece(whole->pieces, {x, 0, size});
    reader.move(whole->type.shape[x->axis] - x->start - size, whole->pieces);
  }

  const ir::Graph& graph_;
  Rewriter out_;
  std::vector<int> uses_;
  std::vector<DeferredPtr> values_;
  ir::Origin origin_;
};

// The most concats, and sums of two of them, that follow one another with only views between.
int longest_chain(const ir::Graph& graph) {
  std::vector<int> lengths(graph.value_count());
  int longest = 0;
  for (const ir::Op& op : graph.ops()) {
    const bool passes_on = info(op.kind).op_class == ir::OpClass::view || op.kind == OpKind::add ||
                           op.kind == OpKind::stop_gradient || op.kind == OpKind::redirect_gradient;
    if (!passes_on && op.kind != OpKind::concat) continue;
    const auto [least, most] = std::ranges::minmax(mapped(op.operands, lengths));
    const bool joins = op.kind == OpKind::concat || (op.kind == OpKind::add && least > 0);
    longest = std::max(longest, lengths[op.result()] = most + (joins ? 1 : 0));
  }
  return longest;
}

}  // namespace

ir::Graph join_pieces(const ir::Graph& graph, int long_chain) {
  return longest_chain(graph) < long_chain ? graph : PieceJoiner(graph).run();
}

}  // namespace gradatim::passes
