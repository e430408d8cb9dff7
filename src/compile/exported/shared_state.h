// The state and the constants that the entry points of an exported step share, and their names.
#pragma once

#include <gradatim/state.h>

#include <deque>
#include <map>
#include <set>

#include "export/manifest.h"
#include "tensor/trace.h"

namespace gradatim::detail {

// `wanted`, or the first of "wanted_2", "wanted_3", ... that is free. It is then taken.
std::string take_name(std::set<std::string>& taken, const std::string& wanted);

// Each item keeps its position. Its name can change until the user gives it one.
class SharedState {
 public:
  // These return the position. A slot, or a constant's value, is held once.
  std::size_t add(const std::shared_ptr<Slot>& slot);
  std::size_t add_constant(const ir::Type& type, const StoragePtr& data);
  // A constant that stands for a module's Tensor field, and so is shared with no equal one.
  std::size_t add_field(std::string_view path, const Tensor& value);
  // The field's names pass to the new value. The old one may stay, as a plain constant.
  std::size_t replace_field(std::size_t i, const Tensor& value, bool keeps_old);
  void restore(const gstep::StoredState& stored, StoragePtr data);
  // Adds the state under these names, or else changes nothing. Tied state may have several.
  void add_named(const std::vector<std::pair<std::string, const State*>>& states);
  // Makes up a name for each item that was given none. The members below need that done.
  void name_the_rest();

  std::size_t size() const { return items_.size(); }
  const TensorSpec& spec(std::size_t i) const { return items_[i].spec; }
  const std::shared_ptr<Slot>& slot(std::size_t i) const { return items_[i].slot; }
  // Whether a checkpoint holds it: all but the constants that are no fields.
  bool is_checkpointed(std::size_t i) const {
    return spec(i).kind != TensorKind::constant || items_[i].is_field;
  }
  // Another handle on the slot, whatever its kind.
  // Throws if the user has since moved it, or tied it to another.
  Parameter& handle(std::size_t i);
  // Throws if `handle` would for any item.
  void check_handles();
  std::size_t position(const Slot& slot) const { return by_slot_.at(slot.id); }
  // By any of its names. Throws if there is none.
  std::size_t find(std::string_view name) const;
  std::vector<gstep::StoredState> describe() const;

 private:
  struct Item {
    std::shared_ptr<Slot> slot;
    Parameter handle;
    TensorSpec spec;
    std::vector<std::string> given_names;
    bool is_field = false;
  };

  std::size_t append(const std::shared_ptr<Slot>& slot, TensorKind kind);
  std::string name_wanted_by(const Item& item) const;

  std::deque<Item> items_;
  std::map<Id, std::size_t> by_slot_;
  std::map<Hash, std::size_t> constants_;
  std::map<std::string, std::size_t, std::less<>> by_name_;
};

}  // namespace gradatim::detail
