#include "lowering/builder.h"

#include <cstring>
#include <utility>

#include "base/os.h"
#include "ir/interpreter.h"

namespace gradatim::lowering {

using Space = Buffer::Space;

CommandBuilder::CommandBuilder(CommandList& list) : list_(list) {
  for (int i = 0; i < std::ssize(list.buffers); ++i) {
    if (list.buffers[i].space == Space::constant) constants_.emplace(list.buffers[i].at, i);
  }
}

View CommandBuilder::add_buffer(Buffer buffer, const ir::Type& type) {
  buffer.bytes = type.bytes();
  list_.buffers.push_back(buffer);
  return View::dense({static_cast<int>(list_.buffers.size()) - 1}, type);
}

View CommandBuilder::temporary(const ir::Type& type) {
  return add_buffer({.space = Space::arena, .alignment = list_.alignment}, type);
}

View CommandBuilder::temporary(const ir::Type& type, const ir::Integers& order) {
  Shape stored;
  ir::Integers back(order.size());
  for (const std::int64_t axis : order) {
    back[axis] = std::ssize(stored);
    stored.push_back(type.shape[axis]);
  }
  return temporary({type.dtype, stored}).transposed(back);
}

View CommandBuilder::constant(const ir::Type& type, const ir::Attribute& value) {
  ir::Array element = ir::Array::of({type.dtype, {}});
  if (const double* real = std::get_if<double>(&value)) {
    element.set_real(0, *real);
  } else {
    element.set_integer(0, std::get<std::int64_t>(value));
  }
  std::int64_t bits = 0;
  std::memcpy(&bits, element.bytes.data(), element.bytes.size());
  const auto [entry, is_new] = constants_.try_emplace(bits);
  if (is_new) {
    const Buffer buffer{.space = Space::constant, .at = bits, .alignment = sizeof(bits)};
    entry->second = add_buffer(buffer, element.type).address.buffer;
  }
  return {{entry->second}, type, Strides(type.rank())};
}

bool CommandBuilder::is_whole_temporary(const View& view) const {
  const Buffer& buffer = list_.buffers[view.address.buffer];
  return buffer.space == Space::arena && view.type.bytes() == buffer.bytes && view.is_dense();
}

Command& CommandBuilder::add(Command::Operation operation, std::string name, std::int64_t flops) {
  return add({std::move(operation), std::move(name), origin_, flops});
}

Command& CommandBuilder::add(Command command) {
  return list_.commands.emplace_back(std::move(command));
}

void CommandBuilder::add_scratch(Command& command, std::int64_t bytes) {
  command.scratch = temporary({DType::u8, {bytes}});
}

void CommandBuilder::copy(const View& from, const View& to) {
  if (to.type.numel() == 0 || (from.type == to.type && from.coincides_with(to))) return;
  Kernel kernel;
  kernel.store(kernel.convert(kernel.load(0, from.type.dtype), to.type.dtype), 1);
  add(LoopNest{std::move(kernel), to.type.shape, std::nullopt, {from, to}}, "copy");
}

View CommandBuilder::copied(const View& from) {
  View to = temporary(from.type);
  copy(from, to);
  return to;
}

void CommandBuilder::sum(const View& from, int axis, const View& to) {
  Kernel kernel;
  kernel.store(kernel.apply(ir::OpKind::reduce_sum, {kernel.load(0, from.type.dtype)}), 1);
  add(LoopNest{std::move(kernel), from.type.shape, axis, {from, to}}, "sum", from.type.numel());
}

void rewrite(CommandList& list, const std::function<void(CommandBuilder&, Command)>& rule) {
  CommandBuilder out(list);
  std::vector<Command> old = std::exchange(list.commands, {});
  os::reserve_in_huge_pages(list.commands, old.capacity());
  for (Command& command : old) {
    out.set_origin(command.origin);
    rule(out, std::move(command));
  }
}

}  // namespace gradatim::lowering
