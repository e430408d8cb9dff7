// Tensors of which each rank holds a part.
#pragma once

#include "tensor/trace.h"

namespace gradatim::detail {

// Whether zero3 spreads state of this type.
bool can_spread(const ir::Type& type);

// What one rank holds of it, padding included.
std::int64_t part_bytes(const ir::Type& type, int ranks);

// How a program with these options takes `x`.
ir::InputSharding sharding_of(const Tensor& x, const ProgramOptions& options);
// The options for a program with these inputs. For one rank they are unchanged.
ProgramOptions taking(const std::vector<Tensor>& inputs, ProgramOptions options);

// This rank's part of `x`, which is computed if need be. A state keeps only that from now on.
StoragePtr part_of(const Tensor& x, const distributed::CommunicatorPtr& communicator);

// The whole of a tensor that is held in parts. All its ranks must ask together.
StoragePtr gather_parts(const Part& part, const ir::Type& type);

// Throws on every rank unless all have the same program, and the same value of each input that is
// not spread. Large state is compared only if this `is_first_run`.
void compare_with_other_ranks(const Hash& program, const std::vector<StoragePtr>& inputs,
                              const ProgramOptions& options, bool is_first_run);

}  // namespace gradatim::detail
