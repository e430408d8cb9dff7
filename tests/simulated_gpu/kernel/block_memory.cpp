#include "kernel/block_memory.h"

#include <algorithm>
#include <array>

#include "host_work.h"

namespace gradatim::simulated_gpu {
namespace {

constexpr std::array kAccessNames{"a load", "a store", "an atomic update"};
constexpr std::array kSpaceNames{"constant", "shared", "local"};

std::uint64_t variable_index(Address address) { return window_of(address) - kFirstVariableWindow; }

}  // namespace

BlockMemory::BlockMemory(const Launch& launch, const AddressSpace& device)
    : device_(device), variables_(launch.kernel->variables, launch.kernel->variable_count) {
  for (const Variable& variable : variables_) {
    const std::size_t count = variable.space == Space::local ? launch.block_size : 1;
    copies_.emplace_back(variable.space == Space::constant ? 0 : count * variable.size);
  }
}

void BlockMemory::start_block(WriteLog* log) {
  log_ = log;
  for (std::vector<std::byte>& copies : copies_) std::ranges::fill(copies, kPoison);
}

std::byte* BlockMemory::translate_variable(const Access& access, AccessKind kind,
                                           std::uint32_t thread) {
  const std::uint64_t index = variable_index(access.address);
  if (index >= variables_.size()) return nullptr;
  const Variable& variable = variables_[index];
  const std::uint64_t offset = access.address - variable.address;
  if (!access.aligned() || !holds(variable.size, offset, access.bytes)) return nullptr;
  if (variable.space == Space::constant) {
    return kind == AccessKind::load ? variable.contents + offset : nullptr;
  }
  const std::size_t copy = variable.space == Space::local ? thread : 0;
  return &copies_[index][copy * variable.size + offset];
}

Fault BlockMemory::diagnose(const Access& access, AccessKind kind) const {
  const char* what = kAccessNames[static_cast<std::size_t>(kind)];
  const std::uint64_t index = variable_index(access.address);
  if (index >= variables_.size()) return device_.diagnose(access, what);

  const Variable& variable = variables_[index];
  const std::string object = fmt::format(
      "the {} variable '{}'", kSpaceNames[static_cast<std::size_t>(variable.space)], variable.name);
  if (variable.space == Space::constant && kind != AccessKind::load) {
    return {CUDA_ERROR_ILLEGAL_ADDRESS, fmt::format("{} changes {}", what, object)};
  }
  return bounds_or_alignment_fault(access, what, object, variable.address, variable.size);
}

}  // namespace gradatim::simulated_gpu
