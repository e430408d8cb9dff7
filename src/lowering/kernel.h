// What a loop kernel computes, with no extents, strides or constants: those are its arguments.
// Equal kernels share their code, whichever layer or shape they came from.
#pragma once

#include "backends/cpu/codegen/jit.h"
#include "ir/op.h"

namespace gradatim::codegen {

// A kernel runs two nested loops, as runtime::LoopKernel describes. A row is one pass of the inner
// loop. Nodes are numbered in order, and tensors by their place among the arguments.
class Kernel {
 public:
  using NodeId = int;
  enum class Role : std::uint8_t { load, counter, literal, op };

  struct Node {
    Role role;
    DType dtype;
    // Whether it has one value for each row, rather than one for each element.
    bool per_row = false;
    // Pointwise, a reduction of the row, a broadcast over the row, or random.
    ir::OpKind kind = ir::OpKind::constant;
    std::vector<NodeId> operands;
    // What is loaded or counted; for random, the key.
    int tensor = -1;
    double literal = 0;
  };

  struct Store {
    NodeId node;
    int tensor;
  };

  // The loop whose iterations share a vector.
  enum class Vectors : std::uint8_t { none, inner, outer };
  // How far apart a tensor's elements lie along that loop.
  enum class Step : std::uint8_t { zero, unit, any };

  NodeId load(int tensor, DType dtype, bool per_row = false);
  // The tensor's address itself, as an i64.
  NodeId counter(int tensor, bool per_row = false);
  NodeId literal(DType dtype, double value);
  NodeId convert(NodeId x, DType dtype);
  NodeId random(int key_tensor, NodeId index, DType dtype);
  // Any other op. A per-row operand is broadcast if another is not per-row.
  NodeId apply(ir::OpKind kind, std::vector<NodeId> operands);
  // An element is stored only after the last load of that element from any tensor, so a result may
  // take the place of an operand.
  void store(NodeId node, int tensor) { stores_.push_back({node, tensor}); }

  // `strides` are those of the tensors along the loop of `vectors`.
  void vectorize(Vectors vectors, std::span<const std::int64_t> strides);

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Store>& stores() const { return stores_; }
  Vectors vectors() const { return vectors_; }
  Step step(int tensor) const { return steps_[tensor]; }

  Hash hash() const;

 private:
  NodeId add(Node node);

  std::vector<Node> nodes_;
  std::vector<Store> stores_;
  Vectors vectors_ = Vectors::none;
  std::vector<Step> steps_;
};

KernelSource loop_kernel_source(Kernel kernel, const Target& target);

}  // namespace gradatim::codegen
