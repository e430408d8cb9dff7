// The lazy graph behind `Tensor`.
#pragma once

#include <gradatim/tensor.h>

#include <mutex>

#include "base/fork.h"
#include "base/storage.h"
#include "ir/graph.h"

namespace gradatim::distributed {
class Communicator;
}

namespace gradatim::detail {

// Numbers nodes, their results and state slots in order of creation, across all threads.
using Id = std::uint64_t;

// Reserves `count` consecutive ids, and returns the first.
Id next_id(std::size_t count = 1);

enum class Role : std::uint8_t {
  // One op of the IR.
  op,
  // A leaf. It holds data, unless it is a placeholder for the input of a graph.
  leaf,
  // One version of a state. While it has an input it is pending, and stands for that.
  snapshot,
  // The results of a function with its own gradient rule. They stand for the first inputs; the
  // function's arguments follow those.
  custom,
};

// This rank's elements of a sharded tensor: see ir/input_sharding.h.
struct Shard {
  std::shared_ptr<distributed::Communicator> communicator;
  StoragePtr data;
};

struct CustomRule;
struct Provenance;
struct PureBody;

// A node is younger than its inputs. Once recorded it changes in only these ways, all under
// `data_mutex`: a result gains its data, which may later move to another device; a snapshot that
// gains data drops its input; and a snapshot trades both for a shard.
struct Node : std::enable_shared_from_this<Node> {
  // Use make_node.
  Node(Role role, std::vector<Tensor> inputs, std::vector<ir::Type> types);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  // Result i has the id `id + i`.
  Id id;
  Role role;
  bool no_grad;
  // Whether it is borrowed memory, or is computed from some by ops alone.
  bool borrows = false;
  ir::Origin origin;
  std::vector<Tensor> inputs;
  std::vector<ir::Type> types;
  // Empty, or one entry for each result, which is null until that result is computed.
  std::vector<StoragePtr> data;
  // What a leaf or a snapshot may have in place of data.
  Shard shard;
  // Of a snapshot that was assigned between steps: the block that its state had on a GPU. The next
  // step there copies the value into it, so that the state keeps its address.
  StoragePtr former_block;

  // Of an op.
  ir::OpKind kind = ir::OpKind::constant;
  ir::Attributes attributes;
  ir::BodyPtr body;
  // Of a call, a checkpoint or a scan. A call's gradient recomputes the forward call's results,
  // whose ids are in `repeats`.
  std::shared_ptr<const PureBody> pure_body;
  std::vector<Id> repeats;
  // Of a checkpoint: the values that its function made, of which its body holds copies.
  std::vector<Id> copied;
  // Of a snapshot: its state.
  Id slot = 0;
  // Of a custom node.
  std::shared_ptr<const CustomRule> rule;
  // Of a leaf that a compiled step returned.
  std::shared_ptr<const Provenance> provenance;
};

// A node with the origin and gradient mode of this thread's context, under the rules of the pure
// body that it is recording, if any.
std::shared_ptr<Node> make_node(Role role, std::vector<Tensor> inputs, std::vector<ir::Type> types);

// The same op or custom node on other inputs. It has no data.
std::shared_ptr<Node> copy_node(const Node& node, std::vector<Tensor> inputs);

// Lets threads share a lazy tensor, which any of them may be the first to compute.
Mutex& data_mutex();

// The library's way into the public handles.
struct Access {
  static Tensor tensor(std::shared_ptr<Node> node, int result = 0) {
    Tensor x;
    x.node_ = std::move(node);
    x.result_ = result;
    return x;
  }
  static const std::shared_ptr<Node>& node(const Tensor& x) { return x.node_; }
  static int result(const Tensor& x) { return x.result_; }
  static auto& slot(auto& state) { return state.slot_; }
  static const auto& communicator(const auto& ranks) { return ranks.communicator_; }
  template <class Ranks>
  static Ranks ranks(std::shared_ptr<distributed::Communicator> communicator) {
    return Ranks(std::move(communicator));
  }
  static std::uint64_t instance(const auto& module) { return module.instance_; }
  static void note_use(auto& module) { module.note_use(); }
  static void call_in_scope(auto& module, const auto& function, const Site& site) {
    module.call_in_scope(function, site);
  }
};

[[noreturn]] void fail_undefined();

inline Node& node_of(const Tensor& x) {
  if (!x.defined()) fail_undefined();
  return *Access::node(x);
}
inline const ir::Type& type_of(const Tensor& x) { return node_of(x).types[Access::result(x)]; }
inline Id id_of(const Tensor& x) { return node_of(x).id + Access::result(x); }

// Null if `x` has not been computed.
const StoragePtr& data_of(const Tensor& x);
// The same for a caller that does not hold the data mutex.
StoragePtr current_data(const Tensor& x);
void set_data(const Tensor& x, StoragePtr data);

std::vector<Tensor> results_of(Node& node);

// With no data, a placeholder.
Tensor make_leaf(ir::Type type, StoragePtr data = nullptr);

}  // namespace gradatim::detail
