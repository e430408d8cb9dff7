// The Tensor fields of the modules behind an exported step. Each is a named constant of the step,
// which a checkpoint holds, and which loading one gives back to the module.
#pragma once

#include "compile/exported/shared_state.h"
#include "tensor/outline.h"

namespace gradatim::detail {

class TensorFields {
 public:
  explicit TensorFields(SharedState& state) : state_(state) {}

  // Names them after their paths.
  void add_named(const std::vector<Outline::Field>& fields);
  // For each of the tensors that a graph captured, its position in the state if it is a field of
  // one of the modules that the graph used.
  std::map<Id, std::size_t> add_captured(const std::vector<Tensor>& captured, const Modes& used);

  // Takes up the tensors that were assigned to the fields since. A graph keeps the one that it was
  // recorded with. Returns whether there were any.
  bool read_modules();
  // Gives the fields the values that a checkpoint has put in the state.
  void write_modules();

 private:
  // A module, and the field's path in it.
  using Key = std::pair<ModuleAnchor, std::string>;
  struct Entry {
    std::size_t position;
    // The field's tensor and the state's, when they last agreed.
    Id in_module;
    Id in_state;
    bool is_in_graph = false;
  };

  // Makes the entry, or brings it up to date.
  Entry& follow(const Outline::Field& field);
  // Those of the entries, as far as they still exist.
  std::vector<Outline::Field> living_fields() const;

  SharedState& state_;
  std::map<Key, Entry> entries_;
};

}  // namespace gradatim::detail
