#include "tensor/trace.h"

#include <algorithm>
#include <ranges>

#include "tensor/primitives.h"
#include "tensor/region.h"

namespace gradatim::detail {
namespace {

thread_local Trace* innermost = nullptr;
std::atomic<std::uint64_t> epoch = 0;

}  // namespace

Tensor make_snapshot(Id slot, ir::Type type, StoragePtr data) {
  Tensor snapshot = make_leaf(std::move(type), std::move(data));
  node_of(snapshot).role = Role::snapshot;
  node_of(snapshot).slot = slot;
  return snapshot;
}

void Slot::assign(Tensor snapshot) {
  {
    const std::scoped_lock lock(data_mutex());
    StoragePtr block = std::exchange(node_of(current).former_block, nullptr);
    const StoragePtr& data = data_of(current);
    if (!block && data && data->memory() != nullptr && data->owned()) block = data;
    node_of(snapshot).former_block = std::move(block);
  }
  current = std::move(snapshot);
}

void Slot::freeze(bool is_frozen) {
  if (std::exchange(frozen, is_frozen) != is_frozen) advance_epoch();
}

std::uint64_t current_epoch() { return epoch; }
void advance_epoch() { ++epoch; }

Trace::Trace(Options options)
    : options_(std::move(options)), outer_(std::exchange(innermost, this)) {}

void Trace::end() {
  if (std::exchange(has_ended_, true)) return;
  for (Change& change : changes_) change.slot->current = std::move(change.before);
  changes_.clear();
  reads_.clear();
  deactivate();
  innermost = outer_;
}

Trace* Trace::current() { return innermost; }

void Trace::remember(std::shared_ptr<Slot> slot) {
  Tensor before = slot->current;
  changes_.push_back({std::move(slot), std::move(before)});
}

Tensor Trace::read(const std::shared_ptr<Slot>& slot, const Tensor& value) {
  if (!options_.for_replay || id_of(value) >= first_node()) return value;
  if (const Tensor* placeholder = find_placeholder(slot->id)) return *placeholder;
  // A pure body's own state was read before the body began. The region will refuse this one.
  if (context().region != nullptr && context().region->is_shared()) return value;
  // It belongs to the step, even if the body of a scan is the first to read it.
  const ContextGuard guard(own_context());
  Tensor placeholder = make_snapshot(slot->id, type_of(value), nullptr);
  slot->is_replayed = true;
  add_placeholder(slot->id, placeholder);
  reads_.emplace(id_of(placeholder), slot);
  return placeholder;
}

Tensor Trace::assigned(const std::shared_ptr<Slot>& slot, const Tensor& value) {
  if (!options_.for_export || !is_floating(value.dtype())) return value;
  // A slot is remembered just before its first assignment.
  const auto change = std::ranges::find(changes_ | std::views::reverse, slot, &Change::slot);
  return redirect_gradient(value, read(slot, change->before));
}

Tensor Trace::to_store(const Tensor& snapshot) const {
  if (!options_.for_export || !is_floating(snapshot.dtype())) return snapshot;
  const Node& redirection = node_of(node_of(snapshot).inputs[0]);
  return node_of(redirection.inputs[0]).inputs[0];
}

void Trace::add_break(std::string_view reason) {
  if (outside_graph) return;
  if (options_.fullgraph) reject_break(reason);
  breaks_.push_back({reason, context().origin});
}

void reject_break(std::string_view reason) {
  reject(
      "graph break: {}. With fullgraph, record_once, a memory budget, sharding or export, a step "
      "must be one program: return the value, keep it in a Buffer, or use where, check or "
      "debug_print",
      reason);
}

}  // namespace gradatim::detail
