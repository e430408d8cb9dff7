// From recorded tensors to a graph.
#pragma once

#include <gradatim/tensor.h>

#include <map>
#include <unordered_map>

#include "ir/graph.h"
#include "tensor/ancestry.h"
#include "tensor/graph_importer.h"

namespace gradatim {

// The graph that computes `outputs` from `inputs`, in the order in which its ops were recorded.
// Whatever else they need that already has data, or was recorded before the node numbered
// `first_node`, is appended to `inputs`.
ir::Graph capture(std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                  std::uint64_t first_node = 0);

namespace detail {

// The first half of `capture`: the ops in order, with their operands numbered. That is enough to
// look a program up, so a steady step never builds its graph.
class Tape {
 public:
  struct Store {
    Tensor input;
    Tensor value;
    ir::Origin origin;
  };

  struct Request {
    // These come first, whether or not they are used. The rest follow in order of first use.
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::vector<Store> stores;
    // Checks and prints.
    std::vector<Tensor> effects;
    Id first_node = 0;
    // Adds to the outputs the latest version of each state whose pending snapshots are used.
    bool output_snapshots = false;
  };

  explicit Tape(Request request);

  const std::vector<Tensor>& inputs() const { return request_.inputs; }
  const std::vector<Tensor>& outputs() const { return request_.outputs; }
  const std::vector<Node*>& ops() const { return ops_.nodes(); }
  // For each store, the position of the input that it writes.
  std::vector<int> stored_inputs() const;

  // Equal only for tapes whose graphs are equal, origins included.
  Hash hash() const;
  // Origins are relative to `call`, if there is one.
  ir::Graph graph(const ir::Origin* call = nullptr) const;

 private:
  // The tensor that remains after following pending snapshots and custom nodes to their inputs.
  struct Source {
    const Tensor* tensor;
    bool is_input;
  };

  bool is_input(const Tensor& x) const;
  Source resolve(const Tensor& x);
  void find_ops();
  void output_snapshots();
  void number_values();
  template <class Visit>
  void for_each_use(Visit visit) const;

  Request request_;
  std::unordered_map<Id, ir::Value> input_values_;
  // Nodes younger than this cannot be given inputs, which saves a look-up in `input_values_`.
  Id last_given_input_ = 0;
  std::map<Id, Tensor> latest_snapshots_;
  Ancestry ops_;
  // The operands of each op, then the input and value of each store, then the outputs.
  std::vector<ir::Value> uses_;
};

}  // namespace detail
}  // namespace gradatim
