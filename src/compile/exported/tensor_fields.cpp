#include "compile/exported/tensor_fields.h"

#include "base/block_reader.h"
#include "base/error.h"
#include "base/threads.h"
#include "compile/run/compute.h"

namespace gradatim::detail {
namespace {

auto key_of(const Outline::Field& field) {
  return std::pair(BranchAccess::anchor(*field.module), field.path_in_module);
}

}  // namespace

TensorFields::Entry& TensorFields::follow(const Outline::Field& field) {
  const Tensor& x = *field.place;
  const auto found = entries_.find(key_of(field));
  if (found != entries_.end() && found->second.in_module == id_of(x)) return found->second;

  const Tensor value = make_leaf(type_of(x), compute(x, default_threads()));
  const std::size_t position =
      found == entries_.end()
          ? state_.add_field(field.path, value)
          : state_.replace_field(found->second.position, value, found->second.is_in_graph);
  return entries_[key_of(field)] = {position, id_of(x), id_of(value)};
}

void TensorFields::add_named(const std::vector<Outline::Field>& fields) {
  std::vector<std::pair<std::string, const State*>> named;
  for (const Outline::Field& field : fields) {
    if (field.module == nullptr) {
      fail(
          "{:?} is a Tensor outside any module, so no checkpoint could restore it; make it a "
          "Buffer",
          field.path);
    }
    named.emplace_back(field.path, &state_.handle(follow(field).position));
  }
  state_.add_named(named);
}

void TensorFields::add_captured(const std::vector<Tensor>& captured, const Modes& used) {
  std::set<Id> ids;
  for (const Tensor& x : captured) ids.insert(id_of(x));
  // A module that was named earlier need not be among those that were used.
  read_modules();
  std::set<const Branch*> seen;
  for (const Modes::OfModule& mode : used.modules()) {
    Branch* module = *mode.module;
    if (ids.empty() || module == nullptr || !seen.insert(module).second) continue;
    const Outline outline(any_tree(*module), "");
    for (const Outline::Field& field : outline.tensors()) {
      // It keeps the longest path, which is that from the outermost module.
      if (ids.contains(id_of(*field.place)))
        name_state(state_.handle(follow(field).position), field.path);
    }
  }
}

std::optional<std::size_t> TensorFields::take_into_graph(Id tensor) {
  std::map<std::size_t, Key> holders;
  for (const auto& [key, entry] : entries_) {
    if (entry.in_module == tensor) holders.emplace(entry.position, key);
  }
  if (holders.empty()) return std::nullopt;
  Entry& first = entries_.at(holders.begin()->second);
  first.is_in_graph = true;
  for (const auto& [position, key] : holders) {
    if (position != first.position) first.twins.insert(key);
  }
  return first.position;
}

std::vector<Outline::Field> TensorFields::living_fields() const {
  // By position, so that what is added for them does not depend on addresses.
  std::map<std::size_t, Outline::Field> living;
  std::set<const Branch*> seen;
  for (const auto& [key, entry] : entries_) {
    Branch* module = *key.first;
    if (module == nullptr || !seen.insert(module).second) continue;
    const Outline outline(any_tree(*module), "");
    for (const Outline::Field& field : outline.tensors()) {
      const auto found = entries_.find(key_of(field));
      if (found != entries_.end()) living.emplace(found->second.position, field);
    }
  }
  std::vector<Outline::Field> fields;
  fields.reserve(living.size());
  for (auto& [position, field] : living) fields.push_back(std::move(field));
  return fields;
}

bool TensorFields::read_modules() {
  bool has_changed = false;
  for (const Outline::Field& field : living_fields()) {
    has_changed |= entries_.at(key_of(field)).in_module != id_of(*field.place);
    follow(field);
  }
  return has_changed;
}

void TensorFields::write_modules() {
  for (const Outline::Field& field : living_fields()) {
    Entry& entry = entries_.at(key_of(field));
    const Tensor& value = state_.slot(entry.position)->current;
    if (id_of(value) == entry.in_state) continue;
    *field.place = value;
    entry.in_module = entry.in_state = id_of(value);
  }
  check_twins();
}

void TensorFields::check_twins() const {
  const auto hash_at = [&](std::size_t position) {
    const StoragePtr data = compute(state_.slot(position)->current, default_threads());
    return hash_blocks({data, data->size()});
  };
  for (const auto& [key, entry] : entries_) {
    for (const Key& twin : entry.twins) {
      const std::size_t other = entries_.at(twin).position;
      if (hash_at(entry.position) == hash_at(other)) continue;
      fail(
          "the fields {:?} and {:?} held one tensor when a graph was recorded, so it cannot read "
          "the two that the checkpoint has; give each its own tensor before adding the graph",
          state_.spec(entry.position).name, state_.spec(other).name);
    }
  }
}

}  // namespace gradatim::detail
