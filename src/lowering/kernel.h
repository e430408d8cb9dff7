// What a loop nest computes for each element, with no extents, strides or constants.
#pragma once

#include "base/copy_on_write.h"
#include "base/hash.h"
#include "base/small_vector.h"
#include "ir/op.h"

namespace gradatim::lowering {

// A row is the elements along the axis that the kernel reduces, if any.
// Nodes are numbered in order, and tensors by their place among the arguments. Copies share them.
class Kernel {
 public:
  using NodeId = int;
  using Operands = SmallVector<NodeId, 4>;
  enum class Role : std::uint8_t { load, counter, literal, op };

  struct Node {
    Role role;
    DType dtype;
    // Whether it has one value for each row, rather than one for each element.
    bool per_row = false;
    // Pointwise, a reduction of the row, a broadcast over the row, random, or contract: the dot
    // product of two rows, which is summed in their own dtype.
    ir::OpKind kind = ir::OpKind::constant;
    Operands operands;
    // What is loaded or counted; for random, the key.
    int tensor = -1;
    double literal = 0;
    // The longest chain of reductions that it waits for, itself included. It can be computed after
    // so many passes over the row.
    int stage = 0;

    bool reduces() const {
      return kind == ir::OpKind::contract || info(kind).op_class == ir::OpClass::reduction;
    }
    // Of a reduction: the op that joins two terms, and the dtype that it does so in.
    ir::OpKind combiner() const;
    DType accumulator_dtype() const;
  };

  struct Store {
    NodeId node;
    int tensor;
    // Whether it stores the sum of the rows for which the tensor has one place. Only on a GPU.
    bool sums_rows = false;
  };

  // Works out its stage.
  NodeId add(Node node);
  NodeId load(int tensor, DType dtype, bool per_row = false);
  // The tensor's address itself, as an i64.
  NodeId counter(int tensor, bool per_row = false);
  NodeId literal(DType dtype, double value);
  NodeId convert(NodeId x, DType dtype);
  NodeId random(int key_tensor, NodeId index, DType dtype);
  // Of floats. Only a GPU's kernels have it.
  NodeId dot(NodeId a, NodeId b);
  // Any other op. A per-row operand is broadcast if another is not per-row.
  NodeId apply(ir::OpKind kind, Operands operands);
  // An element is stored only after the last load of that element from any tensor, so a result may
  // take the place of an operand.
  void store(NodeId node, int tensor) { data_.write().stores.push_back({node, tensor}); }
  void sum_rows_of(std::size_t store) { data_.write().stores[store].sums_rows = true; }

  const std::vector<Node>& nodes() const { return data_->nodes; }
  const std::vector<Store>& stores() const { return data_->stores; }
  bool has_dot() const;
  // The last pass over the row, from 0, that has work for each element.
  int last_pass() const;
  Hash hash() const;

 private:
  struct Data {
    std::vector<Node> nodes;
    std::vector<Store> stores;
    Hash hash_of_nodes;
  };

  CopyOnWrite<Data> data_;
};

}  // namespace gradatim::lowering
