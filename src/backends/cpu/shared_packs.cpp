#include "backends/cpu/shared_packs.h"

#include <algorithm>
#include <ranges>

namespace gradatim::cpu {

using lowering::Buffer;
using lowering::Pack;
using lowering::View;

SharedPacks::SharedPacks(lowering::CommandBuilder& out, SharedPacks& outer,
                         lowering::Repeat& repeat)
    : out_(out), outer_(&outer), repeat_(&repeat) {
  for (const lowering::Repeat::Binding& binding : repeat.bindings)
    is_invariant_.push_back(binding.step == 0 && binding.tensors.size() == 1);
  for (const lowering::Command& command : repeat.body->commands) {
    for (const View* view : command.accesses().writes) {
      const Buffer& buffer = repeat.body->buffers[view->address.buffer];
      if (buffer.space == Buffer::Space::input) is_invariant_[buffer.at] = false;
    }
  }
}

bool SharedPacks::is_invariant(const View& view) const {
  const Buffer& buffer = out_.list().buffers[view.address.buffer];
  return outer_ != nullptr && buffer.space == Buffer::Space::input && is_invariant_[buffer.at];
}

std::optional<View> SharedPacks::find(const Pack& wanted) {
  const std::vector<lowering::Command>& commands = out_.list().commands;
  std::erase_if(entries_, [&](const Entry& e) { return e.used + kPatience < commands.size(); });
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& e) {
    return e.pack.matrix.coincides_with(wanted.matrix) && e.pack.copy.type == wanted.copy.type &&
           e.pack.matrix.type.dtype == wanted.matrix.type.dtype && e.pack.rounds == wanted.rounds &&
           e.pack.depth_block == wanted.depth_block;
  });
  if (entry == entries_.end()) return std::nullopt;

  // The last command may have gained an epilogue since.
  for (const lowering::Command& command : commands | std::views::drop(entry->used - 1)) {
    const auto changes_it = [&](const View* view) { return view->may_overlap(wanted.matrix); };
    if (std::ranges::any_of(command.accesses().writes, changes_it)) {
      entries_.erase(entry);
      return std::nullopt;
    }
  }
  entry->used = commands.size();
  return entry->pack.copy;
}

View SharedPacks::find_or_add(const Pack& wanted, const ir::Origin& origin) {
  if (is_invariant(wanted.matrix)) return add_outside(wanted, origin);
  if (std::optional<View> copy = find(wanted)) return *std::move(copy);
  Pack pack = wanted;
  pack.copy = out_.temporary(wanted.copy.type);
  out_.set_origin(origin);
  out_.add(pack, "pack");
  return entries_.emplace_back(std::move(pack), out_.list().commands.size()).pack.copy;
}

View SharedPacks::add_outside(Pack pack, const ir::Origin& origin) {
  lowering::Address& address = pack.matrix.address;
  const std::int64_t binding = out_.list().buffers[address.buffer].at;
  const lowering::Address start = repeat_->bindings[binding].tensors.front().address;
  address = {start.buffer, start.offset + address.offset};
  const View copy = outer_->find_or_add(pack, origin);

  const Buffer buffer{.space = Buffer::Space::input,
                      .at = std::ssize(repeat_->bindings),
                      .alignment = out_.list().alignment};
  repeat_->bindings.push_back({{copy}});
  is_invariant_.push_back(true);
  return out_.add_buffer(buffer, copy.type);
}

}  // namespace gradatim::cpu
