#include "compile/run/placement.h"

#include "compile/run/compute.h"
#include "compile/run/shards.h"

namespace gradatim::detail {
namespace {

bool is_owned_in(const Storage& data, const DeviceMemory* memory) {
  return data.owned() && data.memory() == memory;
}

// Needs the data mutex.
bool can_stay_on(Device device, const Tensor& x) {
  const StoragePtr& data = data_of(x);
  if (!data) return !node_of(x).borrows;
  return data->owned() &&
         (data->memory() == nullptr || data->device() == device || device.is_for_planning());
}

StoragePtr make_resident(const Tensor& x, DeviceMemory* memory, int threads) {
  std::unique_lock lock(data_mutex());
  StoragePtr data = data_of(x);
  if (!data) {
    lock.unlock();
    data = compute(x, threads);
    lock.lock();
  }
  StoragePtr block = std::exchange(node_of(x).former_block, nullptr);
  if (block && (block.use_count() > 1 || block->memory() != memory)) block.reset();
  if (!block && is_owned_in(*data, memory)) return data;

  lock.unlock();
  if (!block) block = std::make_shared<Storage>(data->size(), memory);
  block->copy_from(*data);
  lock.lock();
  // Borrowed state keeps following its memory until a step that stores to it has succeeded.
  if (data_of(x) == data && data->owned()) set_data(x, block);
  return block;
}

std::vector<StoragePtr> place_on_device(const std::vector<Tensor>& inputs,
                                        const Executable& program) {
  const ProgramOptions& options = program.options();
  std::vector<StoragePtr> data(inputs.size());
  std::vector<Tensor> others;
  // One at a time, so that the host never holds more than one lazily initialized weight.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (options.communicator && options.shardings[i].is_sharded) {
      data[i] = options.resident[i]
                    ? resident_shard_of(inputs[i], options.communicator, program.memory())
                    : on_host(shard_of(inputs[i], options.communicator));
    } else if (options.resident[i]) {
      data[i] = make_resident(inputs[i], program.memory(), options.threads);
    } else {
      others.push_back(inputs[i]);
    }
  }
  std::vector<StoragePtr> computed = compute(others, options.threads);
  auto next = computed.begin();
  for (StoragePtr& entry : data) {
    if (entry) continue;
    entry = std::move(*next++);
    // A run holds its own GPU's queue. Waiting for another's then could deadlock.
    if (entry->memory() != program.memory()) entry = on_host(std::move(entry));
  }
  return data;
}

// One at a time, so that a rank holds at most one unsharded tensor that it should not.
std::vector<StoragePtr> place_on_ranks(const std::vector<Tensor>& inputs,
                                       const ProgramOptions& options) {
  std::vector<StoragePtr> data;
  data.reserve(inputs.size());
  for (const Tensor& x : inputs) {
    data.push_back(on_host(options.shardings[data.size()].is_sharded
                               ? shard_of(x, options.communicator)
                               : compute(x, options.threads)));
  }
  return data;
}

}  // namespace

std::vector<bool> choose_resident(const StepGraph& step, std::span<const Tensor> inputs,
                                  Device device) {
  std::vector<bool> resident(inputs.size());
  const std::scoped_lock lock(data_mutex());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    resident[i] = !std::holds_alternative<StepGraph::Argument>(step.sources[i]) &&
                  inputs[i].numel() > 1 && can_stay_on(device, inputs[i]);
  }
  for (const StepGraph::Store& store : step.stores) resident[store.input] = true;
  return resident;
}

std::vector<StoragePtr> place_inputs(const std::vector<Tensor>& inputs, const Executable& program) {
  if (program.memory() != nullptr) return place_on_device(inputs, program);
  if (program.options().communicator) return place_on_ranks(inputs, program.options());
  std::vector<StoragePtr> data = compute(inputs, program.options().threads);
  for (StoragePtr& entry : data) {
    if (entry->memory() != nullptr) entry = copy_of(*entry);
  }
  return data;
}

void make_writable(const Slot& slot, StoragePtr& data, DeviceMemory* memory) {
  // The caller holds one reference, and the slot's snapshot another unless this is a copy.
  const auto is_unshared = [&] { return is_owned_in(*data, memory) && data.use_count() <= 2; };
  if (is_unshared() && (data.use_count() == 1 || Access::node(slot.current).use_count() == 1))
    return;

  StoragePtr copy = copy_of(*data, memory);
  if (memory != nullptr) {
    // The user's snapshot gets the copy, so that the state keeps its address.
    const std::scoped_lock lock(data_mutex());
    if (is_unshared() && data_of(slot.current) == data)
      return set_data(slot.current, std::move(copy));
  }
  data = std::move(copy);
}

}  // namespace gradatim::detail
