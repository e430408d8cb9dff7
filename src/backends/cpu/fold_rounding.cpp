#include "backends/cpu/fold_rounding.h"

#include <algorithm>
#include <map>

namespace gradatim::cpu {
namespace {

using namespace lowering;

// A smaller matrix may not be packed at all.
constexpr std::int64_t kLeastElements = 64 * 64;

struct Rounding {
  std::size_t position;
  View source;
  // Whether the source has changed since.
  bool is_stale = false;
  bool can_fold = true;
};

// An input lives as long as the run does, so reading it later costs no memory.
bool only_rounds_an_input(const CommandList& list, const LoopNest& nest) {
  const std::vector<Kernel::Node>& nodes = nest.kernel.nodes();
  if (nest.tensors.size() != 2 || nodes.size() != 2 || nodes[0].role != Kernel::Role::load ||
      nodes[1].kind != ir::OpKind::convert || nest.kernel.stores().front().node != 1) {
    return false;
  }
  const View& from = nest.tensors[0];
  const View& to = nest.tensors[1];
  const Buffer& copy = list.buffers[to.address.buffer];
  return from.type.dtype == DType::f32 && to.type.dtype == DType::bf16 &&
         from.type.shape == to.type.shape && to.type.numel() >= kLeastElements &&
         list.buffers[from.address.buffer].space == Buffer::Space::input && from.is_dense() &&
         copy.space == Buffer::Space::arena && copy.bytes == to.type.bytes() && to.is_dense();
}

// By the buffers that they write.
std::map<int, Rounding> find_roundings(const CommandList& list) {
  std::map<int, Rounding> found;
  std::multimap<int, Rounding*> by_source;
  for (std::size_t i = 0; i < list.commands.size(); ++i) {
    const Command& command = list.commands[i];
    const auto* nest = std::get_if<LoopNest>(&command.operation);
    if (nest != nullptr && only_rounds_an_input(list, *nest)) {
      const auto [entry, is_new] =
          found.try_emplace(nest->tensors[1].address.buffer, i, nest->tensors[0]);
      entry->second.can_fold = is_new;
      by_source.emplace(nest->tensors[0].address.buffer, &entry->second);
      continue;
    }
    if (found.empty()) continue;

    const bool is_product = std::holds_alternative<Matmul>(command.operation);
    const auto [reads, writes] = command.accesses();
    for (const View* view : writes) {
      if (const auto copy = found.find(view->address.buffer); copy != found.end())
        copy->second.can_fold = false;
      for (auto [entry, end] = by_source.equal_range(view->address.buffer); entry != end; ++entry)
        entry->second->is_stale = true;
    }
    for (const View* view : reads) {
      if (const auto copy = found.find(view->address.buffer); copy != found.end())
        copy->second.can_fold &= is_product && !copy->second.is_stale;
    }
  }
  std::erase_if(found, [](const auto& entry) { return !entry.second.can_fold; });
  return found;
}

// The same elements of the source, which are twice as large.
View in_source(View view, const View& source) {
  view.address = {source.address.buffer, source.address.offset + 2 * view.address.offset};
  view.type.dtype = DType::f32;
  for (std::int64_t& stride : view.strides) stride *= 2;
  return view;
}

}  // namespace

void fold_rounding(CommandList& list) {
  const std::map<int, Rounding> roundings = find_roundings(list);
  if (roundings.empty()) return;
  std::vector<bool> is_dropped(list.commands.size());
  for (const auto& [buffer, rounding] : roundings) is_dropped[rounding.position] = true;

  std::vector<Command> kept;
  for (std::size_t i = 0; i < list.commands.size(); ++i) {
    if (is_dropped[i]) continue;
    auto* matmul = std::get_if<Matmul>(&kept.emplace_back(std::move(list.commands[i])).operation);
    if (matmul == nullptr) continue;
    const auto fold = [&](View& operand, bool& rounds) {
      const auto entry = roundings.find(operand.address.buffer);
      if (entry == roundings.end() || i < entry->second.position) return;
      operand = in_source(operand, entry->second.source);
      rounds = true;
    };
    fold(matmul->a, matmul->rounds_a);
    fold(matmul->b, matmul->rounds_b);
  }
  list.commands = std::move(kept);
}

}  // namespace gradatim::cpu
