#include "compile/exported/shared_state.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/block_reader.h"
#include "base/error.h"

namespace gradatim::detail {
namespace {

constexpr std::size_t kNamesShown = 8;

// A constant has a slot too, but its value is a plain leaf: it is never sharded as state is.
std::shared_ptr<Slot> new_slot(TensorKind kind, const ir::Type& type, StoragePtr data) {
  auto slot = std::make_shared<Slot>();
  slot->current = kind == TensorKind::constant ? make_leaf(type, std::move(data))
                                               : make_snapshot(slot->id, type, std::move(data));
  return slot;
}

Hash hash_of(const ir::Type& type, const StoragePtr& data) {
  Hasher hasher;
  hasher.add(ir::to_string(type));
  hasher.add(hash_blocks({data, data->size()}));
  return hasher.finish();
}

// Whether `name_the_rest` would call a constant this.
bool is_made_up(std::string_view name) {
  name = name.substr(0, name.find_last_not_of("0123456789") + 1);
  return name == "constant" || name == "constant_";
}

}  // namespace

std::string take_name(std::set<std::string>& taken, const std::string& wanted) {
  std::string name = wanted;
  for (int count = 2; !taken.insert(name).second; ++count)
    name = fmt::format("{}_{}", wanted, count);
  return name;
}

std::size_t SharedState::append(const std::shared_ptr<Slot>& slot, TensorKind kind) {
  const ir::Type& type = type_of(slot->current);
  Item& item = items_.emplace_back(slot, Parameter(), TensorSpec{"", kind, type.dtype, type.shape});
  Access::slot(item.handle) = slot;
  return by_slot_[slot->id] = items_.size() - 1;
}

std::size_t SharedState::add(const std::shared_ptr<Slot>& slot) {
  if (const auto found = by_slot_.find(slot->id); found != by_slot_.end()) return found->second;
  return append(slot, slot->is_parameter ? TensorKind::parameter : TensorKind::buffer);
}

std::size_t SharedState::add_constant(const ir::Type& type, const StoragePtr& data) {
  const auto [entry, is_new] = constants_.try_emplace(hash_of(type, data), size());
  if (is_new) append(new_slot(TensorKind::constant, type, data), TensorKind::constant);
  return entry->second;
}

std::size_t SharedState::add_field(std::string_view path, const Tensor& value) {
  const auto slot = std::make_shared<Slot>();
  slot->current = value;
  Item& item = items_[append(slot, TensorKind::constant)];
  item.is_field = true;
  name_state(item.handle, path);
  return size() - 1;
}

std::size_t SharedState::replace_field(std::size_t i, const Tensor& value, bool keeps_old) {
  Item& old = items_[i];
  if (!keeps_old) {
    old.slot->current = value;
    old.spec.dtype = value.dtype();
    old.spec.shape = value.shape();
    return i;
  }
  const std::size_t position = add_field(old.slot->name.exchange(""), value);
  items_[position].given_names.swap(old.given_names);
  old.is_field = false;
  return position;
}

void SharedState::restore(const gstep::StoredState& stored, StoragePtr data) {
  const ir::Type type = gstep::type_of(stored.spec);
  const bool is_constant = stored.spec.kind == TensorKind::constant;
  const bool is_field = is_constant && !is_made_up(stored.spec.name);
  if (is_constant && !is_field) constants_.emplace(hash_of(type, data), size());
  const std::shared_ptr<Slot> slot = new_slot(stored.spec.kind, type, std::move(data));
  slot->is_parameter = stored.spec.kind == TensorKind::parameter;
  slot->is_random_counter = stored.is_random_counter;
  slot->frozen = stored.frozen;
  Item& item = items_[append(slot, stored.spec.kind)];
  name_state(item.handle, stored.spec.name);
  item.is_field = is_field;
  item.given_names = stored.aliases;
  item.given_names.insert(item.given_names.begin(), stored.spec.name);
}

void SharedState::add_named(const std::vector<std::pair<std::string, const State*>>& states) {
  std::map<std::string, Id> owners;
  for (const Item& item : items_) {
    for (const std::string& name : item.given_names) owners.emplace(name, item.slot->id);
  }
  std::vector<std::pair<std::string, const State*>> fresh;
  for (const auto& [name, state] : states) {
    gstep::check_name(name);
    const auto [owner, is_new] = owners.emplace(name, state->id());
    if (owner->second != state->id())
      fail("two states would be called {:?}; give one another name", name);
    if (is_new) fresh.emplace_back(name, state);
  }
  for (const auto& [name, state] : fresh)
    items_[add(Access::slot(*state))].given_names.push_back(name);
}

std::string SharedState::name_wanted_by(const Item& item) const {
  const std::string path = item.slot->name.load();
  if (path.empty()) return std::string(to_string(item.spec.kind));
  const auto owner = by_slot_.find(item.slot->owner);
  return owner == by_slot_.end() || spec(owner->second).name.empty()
             ? path
             : path + "." + spec(owner->second).name;
}

void SharedState::name_the_rest() {
  by_name_.clear();
  std::set<std::string> taken;
  for (std::size_t i = 0; i < size(); ++i) {
    for (const std::string& name : items_[i].given_names)
      by_name_.emplace(*taken.insert(name).first, i);
    if (!items_[i].given_names.empty()) items_[i].spec.name = items_[i].given_names.front();
  }
  // In order, so that a later item takes no earlier one's name. Owners come before what they own.
  for (std::size_t i = 0; i < size(); ++i) {
    if (!items_[i].given_names.empty()) continue;
    by_name_.emplace(items_[i].spec.name = take_name(taken, name_wanted_by(items_[i])), i);
  }
}

Parameter& SharedState::handle(std::size_t i) {
  Item& item = items_[i];
  if (Access::slot(item.handle) != item.slot) {
    fail(
        "{:?} of an exported step was moved or tied to another state; tie the other one to it "
        "instead",
        item.spec.name);
  }
  return item.handle;
}

void SharedState::check_handles() {
  for (std::size_t i = 0; i < size(); ++i) handle(i);
}

std::size_t SharedState::find(std::string_view name) const {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  std::vector<std::string_view> shown;
  for (std::size_t i = 0; i < std::min(size(), kNamesShown); ++i) shown.push_back(spec(i).name);
  fail("the step has no state called {:?}; it has {}{}", name,
       shown.empty() ? "none" : fmt::to_string(fmt::join(shown, ", ")),
       size() > shown.size() ? ", and more that `gradatim inspect --json` lists" : "");
}

std::vector<gstep::StoredState> SharedState::describe() const {
  std::vector<gstep::StoredState> all;
  for (const Item& item : items_) {
    gstep::StoredState& stored = all.emplace_back(item.spec);
    if (!item.given_names.empty())
      stored.aliases.assign(item.given_names.begin() + 1, item.given_names.end());
    stored.frozen = item.slot->frozen;
    stored.is_random_counter = item.slot->is_random_counter;
  }
  return all;
}

}  // namespace gradatim::detail
