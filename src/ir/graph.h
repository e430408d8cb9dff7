// The IR: a list of ops in SSA form, over values with static shapes.
#pragma once

#include <memory>
#include <span>

#include "base/hash.h"
#include "base/shape.h"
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

class Graph;

// A closed region: its inputs are the op's operands, and its outputs the op's results. It holds
// no effect. Ops share a body rather than copy it.
struct Body;
using BodyPtr = std::shared_ptr<const Body>;

struct Op {
  OpKind kind = OpKind::constant;
  std::vector<Value> operands;
  Attributes attributes;
  Origin origin;
  BodyPtr body;
  // Whether it was recorded under NoGrad. Only a recorded graph says so, for when it is loaded and
  // differentiated again.
  bool no_grad = false;
  // Filled in by Graph::add.
  std::vector<Value> results;

  Value result() const { return results.front(); }
};

// A graph only grows, and checks each op as it is added. A pass builds a new one.
class Graph {
 public:
  void reserve(std::size_t ops, std::size_t values);
  Value add_input(Type type);
  // Infers the result types, or throws an Error that names the op. The reference lasts until the
  // next call.
  const Op& add(Op op);
  void set_outputs(std::vector<Value> outputs) { outputs_ = std::move(outputs); }

  const std::vector<Value>& inputs() const { return inputs_; }
  const std::vector<Op>& ops() const { return ops_; }
  const std::vector<Value>& outputs() const { return outputs_; }

  int value_count() const { return static_cast<int>(types_.size()); }
  const Type& type(Value value) const { return types_[value]; }
  // The position in ops() of the op that defines `value`, or -1 for an input.
  int position(Value value) const { return positions_[value]; }
  // That op, or null for an input.
  const Op* producer(Value value) const {
    return positions_[value] < 0 ? nullptr : &ops_[positions_[value]];
  }

 private:
  Value add_value(Type type, int position);

  std::vector<Value> inputs_;
  std::vector<Op> ops_;
  std::vector<Value> outputs_;
  std::vector<Type> types_;
  std::vector<int> positions_;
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
// Adds an op's kind, operands, attributes and body.
void hash_into(Hasher& hasher, const Op& op);

}  // namespace gradatim::ir
