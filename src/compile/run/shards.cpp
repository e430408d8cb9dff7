#include "compile/run/shards.h"

#include <fmt/format.h>

#include <algorithm>

#include "compile/run/compute.h"

namespace gradatim::detail {
namespace {

// The shard that `x` has, or that the value which was assigned to it has. Needs the data mutex.
StoragePtr held_shard(const Tensor& x, const distributed::CommunicatorPtr& communicator) {
  const Node* node = &node_of(x);
  while (node->role == Role::snapshot && !node->inputs.empty()) node = &node_of(node->inputs[0]);
  return node->shard.communicator == communicator ? node->shard.data : nullptr;
}

StoragePtr cut_out(const Storage& whole, std::int64_t bytes, int rank) {
  auto shard = std::make_shared<Storage>(bytes);
  const auto size = static_cast<std::int64_t>(whole.size());
  const std::int64_t first = std::min(rank * bytes, size);
  const std::int64_t count = std::min(bytes, size - first);
  std::fill(std::copy_n(whole.data() + first, count, shard->data()), shard->data() + bytes,
            std::byte{0});
  return shard;
}

}  // namespace

bool can_shard(const ir::Type& type) {
  return is_floating(type.dtype) && type.rank() > 0 && type.numel() > 0;
}

std::int64_t shard_bytes(const ir::Type& type, int ranks) {
  return ir::Type{type.dtype, {ceil_div(type.numel(), ranks)}}.bytes();
}

ir::InputSharding sharding_of(const Tensor& x, const ProgramOptions& options) {
  if (node_of(x).role == Role::snapshot)
    return {true, options.shards_state && can_shard(type_of(x))};
  const std::scoped_lock lock(data_mutex());
  return {false, held_shard(x, options.communicator) != nullptr};
}

StoragePtr shard_of(const Tensor& x, const distributed::CommunicatorPtr& communicator) {
  std::unique_lock lock(data_mutex());
  StoragePtr shard = held_shard(x, communicator);
  if (!shard) {
    lock.unlock();
    shard = cut_out(*on_host(compute(x, communicator->threads)),
                    shard_bytes(type_of(x), communicator->size()), communicator->rank());
    lock.lock();
  }
  if (Node& node = node_of(x); node.role == Role::snapshot) {
    node.shard = {communicator, shard};
    node.data.clear();
    node.inputs.clear();
    node.former_block.reset();
  }
  return shard;
}

StoragePtr resident_shard_of(const Tensor& x, const distributed::CommunicatorPtr& communicator,
                             DeviceMemory* memory) {
  StoragePtr shard = shard_of(x, communicator);
  if (shard->owned() && shard->memory() == memory) return shard;
  StoragePtr moved = copy_of(*shard, memory);
  const std::scoped_lock lock(data_mutex());
  if (StoragePtr& held = node_of(x).shard.data; held == shard && shard->owned()) held = moved;
  return moved;
}

Tensor sharded_snapshot(const Slot& slot, Shard shard) {
  Tensor snapshot = make_snapshot(slot.id, type_of(slot.current), nullptr);
  node_of(snapshot).shard = std::move(shard);
  return snapshot;
}

StoragePtr gather_shards(const Shard& shard, const ir::Type& type) {
  distributed::Communicator& ranks = *shard.communicator;
  const StoragePtr own = on_host(shard.data);
  const auto padded = std::make_shared<Storage>(own->size() * ranks.size());
  ranks.rendezvous({fmt::format("reading a sharded {}", to_string(type))});
  const auto element_bytes = static_cast<int>(size_of(type.dtype));
  ranks.start({own->data(), padded->data(), ceil_div(type.numel(), ranks.size()), element_bytes});
  ranks.wait(padded->data());
  return std::cmp_equal(padded->size(), type.bytes()) ? padded : cut_out(*padded, type.bytes(), 0);
}

}  // namespace gradatim::detail
