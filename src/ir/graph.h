// The IR: a list of ops in SSA form, over values with static shapes.
#pragma once

#include <memory>
#include <span>

#include "base/copy_on_write.h"
#include "base/hash.h"
#include "base/shape.h"
#include "base/small_vector.h"
#include "ir/attributes.h"
#include "ir/op.h"
#include "ir/origin.h"

namespace gradatim::ir {

struct Type {
  DType dtype = DType::f32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  std::int64_t numel() const { return gradatim::numel(shape); }
  std::int64_t bytes() const { return numel() * static_cast<std::int64_t>(size_of(dtype)); }
  bool operator==(const Type&) const = default;
};

// "f32[2,3]".
std::string to_string(const Type& type);

// A value's number within its graph. Values count from 0 in the order in which they were added.
using Value = std::int32_t;
inline constexpr Value kNoValue = -1;
// The operands or the results of an op.
using Values = SmallVector<Value, 4>;

class Graph;

// A closed region: its inputs are the op's operands, and its outputs the op's results. It holds
// no effect. Ops share a body rather than copy it.
struct Body;
using BodyPtr = std::shared_ptr<const Body>;

struct Op {
  OpKind kind = OpKind::constant;
  Values operands;
  Attributes attributes;
  Origin origin;
  BodyPtr body;
  // Whether it was recorded under NoGrad. Only a recorded graph says so, for when it is loaded and
  // differentiated again.
  bool no_grad = false;
  // Filled in by Graph::add.
  Values results;

  Value result() const { return results.front(); }
};

// A graph only grows, and checks each op as it is added. A pass builds a new one, which shares its
// types, attributes and bodies with the old. A copy of a graph shares everything.
class Graph {
 public:
  void reserve(std::size_t ops, std::size_t values);
  Value add_input(Type type);
  // One of the type that `like` has in `source`.
  Value add_input(const Graph& source, Value like);
  // Infers the result types, or throws an Error that names the op. The reference lasts until the
  // next call.
  const Op& add(Op op);
  // The same for a copy of an op of `source`, which still has that op's results. If its attributes,
  // its body and the types of its operands are that op's too, nothing need be inferred.
  const Op& add(Op op, const Graph& source);
  void set_outputs(std::vector<Value> outputs) { data_.write().outputs = std::move(outputs); }

  const std::vector<Value>& inputs() const { return data_->inputs; }
  const std::vector<Op>& ops() const { return data_->ops; }
  const std::vector<Value>& outputs() const { return data_->outputs; }

  int value_count() const { return static_cast<int>(data_->positions.size()); }
  // The reference lasts as long as the graph.
  const Type& type(Value value) const { return *data_->types[value]; }
  // The position in ops() of the op that defines `value`, or -1 for an input.
  int position(Value value) const { return data_->positions[value]; }
  // That op, or null for an input.
  const Op* producer(Value value) const {
    return position(value) < 0 ? nullptr : &ops()[position(value)];
  }

  // Whether one is a copy of the other, as when a pass has found nothing to do.
  bool is_copy_of(const Graph& other) const { return data_.is_shared_with(other.data_); }

 private:
  using TypePtr = std::shared_ptr<const Type>;

  struct Data {
    Value add_value(TypePtr type, int position);

    std::vector<Value> inputs;
    std::vector<Op> ops;
    std::vector<Value> outputs;
    std::vector<TypePtr> types;
    std::vector<int> positions;
  };

  // The op of `source` whose result types `op` must have, or null.
  const Op* model_for(const Op& op, const Graph& source) const;

  CopyOnWrite<Data> data_;
};

struct Body {
  Graph graph;
  Hash hash;
  // Covers where its ops came from, within this process, and which are `no_grad`.
  Hash origins;
};

BodyPtr make_body(Graph graph);

// For an op whose kind `is_alias`: the result that lies in the memory of that operand.
inline Value alias_of(const Op& op, std::size_t operand) {
  return op.results[op.kind == OpKind::optimization_barrier ? operand : 0];
}

// The positions of the inputs that the graph stores to, ascending.
std::vector<std::size_t> stored_inputs(const Graph& graph);

// Whether running the op can raise an error, which must come before any store.
bool may_fail(const Op& op);

// Whether any op, in its loops too, involves other ranks.
bool communicates(const Graph& graph);

// Covers what a graph computes, and not where its ops came from.
Hash structural_hash(const Graph& graph);
// Also covers the text of their origins, and so is the same in every process.
Hash portable_hash(const Graph& graph);
// Adds an op's kind, operands, attributes and body.
void hash_into(Hasher& hasher, const Op& op);

}  // namespace gradatim::ir
