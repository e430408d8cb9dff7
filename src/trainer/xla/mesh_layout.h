// How a language model and its batch are split over XLA's devices.
#pragma once

#include <gradatim/module.h>
#include <gradatim/sharding.h>

#include <string_view>

namespace gradatim::trainer {

// Reads "data:2,fsdp:2,tensor:2": any of those axes, in any order.
Mesh parse_mesh(std::string_view text);

// How many ways the rows of a batch are split: data x fsdp.
std::int64_t batch_ways(const Mesh& mesh);

// Splits the first dimension over data and fsdp.
Tensor mark_batch(const Tensor& rows, const Mesh& mesh);

// Splits each parameter over fsdp and tensor, where they divide it. Call it first inside each entry
// point. Gradients, moments and accumulators follow their parameter.
void mark_parameters(nn::ModuleBase& model, const Mesh& mesh);

}  // namespace gradatim::trainer
