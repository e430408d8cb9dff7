// Tensors of which each rank holds a shard.
#pragma once

#include "compile/plan/program_options.h"
#include "tensor/trace.h"

namespace gradatim::detail {

// Whether zero3 shards state of this type.
bool can_shard(const ir::Type& type);

// The size of one rank's shard, padding included.
std::int64_t shard_bytes(const ir::Type& type, int ranks);

// How a program with these options takes `x`.
ir::InputSharding sharding_of(const Tensor& x, const ProgramOptions& options);

// This rank's shard of `x`, which is computed if need be. A state keeps only that from now on.
StoragePtr shard_of(const Tensor& x, const distributed::CommunicatorPtr& communicator);

// The same in `memory`, where a shard that `x` holds then stays.
StoragePtr resident_shard_of(const Tensor& x, const distributed::CommunicatorPtr& communicator,
                             DeviceMemory* memory);

// A version of `slot` that holds only this rank's shard.
Tensor sharded_snapshot(const Slot& slot, Shard shard);

// All the elements of a sharded tensor. All its ranks must ask together.
StoragePtr gather_shards(const Shard& shard, const ir::Type& type);

}  // namespace gradatim::detail
