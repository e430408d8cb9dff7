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
  // Adds those of the tensors that a graph captured which are fields of the modules that it used.
  void add_captured(const std::vector<Tensor>& captured, const Modes& used);
  // The position in the state of the field that holds this tensor, if any. A graph then reads it.
  std::optional<std::size_t> take_into_graph(Id tensor);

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
    // The other fields that held the same tensor, and so for which a graph reads this one.
    std::set<Key> twins;
  };

  // Makes the entry, or brings it up to date.
  Entry& follow(const Outline::Field& field);
  void check_twins() const;
  // Those of the entries, as far as they still exist.
  std::vector<Outline::Field> living_fields() const;

  SharedState& state_;
  std::map<Key, Entry> entries_;
};

}  // namespace gradatim::detail
