// The tensors, state and settings in a tree of the user's types.
#pragma once

#include <gradatim/tree.h>

#include "tensor/node.h"

namespace gradatim::detail {

class Leaves final : public TreeWalker {
 public:
  // `use` completes an error that begins "<type> cannot be". A tree that is `keyed` stands for
  // others with its signature, and so may have no struct with unlisted members.
  Leaves(std::string_view use, bool keyed) : use_(use), keyed_(keyed) {}

  // The addresses of the defined tensors that can be rebound.
  const std::vector<Tensor*>& places() const { return places_; }
  // The ids of those tensors, which stay valid after the tree is gone.
  const std::vector<Id>& place_ids() const { return place_ids_; }
  // The tensors that cannot be rebound, such as a module's, and the value of each state.
  const std::vector<Tensor>& shared() const { return shared_; }

  // The tensors that can be rebound, and then the shared ones.
  std::vector<Tensor> tensors() const;
  // The outermost modules.
  const std::vector<Branch*>& modules() const { return modules_; }

  // Covers the structure, the settings, the modules' classes and modes, the tensors' types, and
  // which shared tensors are one and the same.
  Hash signature() const;
  // Covers which modules and states these are.
  Hash instance() const { return instance_.finish(); }
  // The ids of the shared tensors that are not state.
  const std::vector<Id>& shared_tensors() const { return shared_tensors_; }

 private:
  void on_tensor(Tensor& x, bool is_own) override;
  void on_state(Parameter& parameter) override;
  void on_state(Buffer& buffer) override { add_state(buffer); }
  void on_setting(std::string_view bytes) override { signature_.add(bytes); }
  void on_unlisted(const std::type_info& type) override;
  void on_opaque(const std::type_info& type) override;
  void on_branch(Branch& module) override;
  void add_state(const State& state);
  void add_type(const Tensor& x);

  std::string_view use_;
  bool keyed_;
  int module_depth_ = 0;
  std::vector<Branch*> modules_;
  std::vector<Tensor*> places_;
  std::vector<Id> place_ids_;
  std::vector<Tensor> shared_;
  std::vector<Id> shared_tensors_;
  Hasher signature_;
  Hasher instance_;
};

// Rebinds the places in a tree to `values`, in order.
class Rebinder final : public TreeWalker {
 public:
  explicit Rebinder(std::span<const Tensor> values) : next_(values.begin()) {}

 private:
  void on_tensor(Tensor& x, bool is_own) override {
    if (is_own && x.defined()) x = *next_++;
  }

  std::span<const Tensor>::iterator next_;
};

}  // namespace gradatim::detail
