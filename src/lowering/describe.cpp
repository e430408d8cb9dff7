#include "lowering/describe.h"

#include <fmt/format.h>

#include <algorithm>

namespace gradatim::lowering {
namespace {

void list_tensors(std::string& text, const CommandList& list, std::string_view verb,
                  const std::vector<View>& views) {
  for (const View& view : views) {
    const Buffer& buffer = list.buffers[view.address.buffer];
    if (buffer.space == Buffer::Space::constant) continue;
    const std::string place =
        buffer.space == Buffer::Space::arena
            ? fmt::format("arena + {}", buffer.at + view.address.offset)
            : fmt::format("{} {} + {}", buffer.space == Buffer::Space::input ? "input" : "output",
                          buffer.at, view.address.offset);
    text += fmt::format("    {} {} at {}\n", verb, to_string(view.type), place);
  }
}

void list_commands(std::string& text, const CommandList& list, const std::string& margin) {
  for (std::size_t i = 0; i < list.commands.size(); ++i) {
    const Command& command = list.commands[i];
    text += fmt::format("{}{}: {}, {}\n", margin, i, command.name, ir::describe(command.origin));
    if (const auto* repeat = std::get_if<Repeat>(&command.operation))
      list_commands(text, *repeat->body, margin + "  | ");
    // The buffers of a body move from round to round.
    if (!margin.empty()) continue;
    list_tensors(text, list, "reads", command.reads());
    list_tensors(text, list, "writes", command.writes());
    if (command.scratch) list_tensors(text, list, "uses", {*command.scratch});
    text += fmt::format("    moves {} bytes\n", bytes_moved(command));
  }
}

void add_counts(const CommandList& list, CommandCounts& counts) {
  for (const Command& command : list.commands) {
    ++counts.all;
    if (std::holds_alternative<LoopNest>(command.operation)) ++counts.loop_nests;
    if (std::holds_alternative<Matmul>(command.operation) ||
        std::holds_alternative<GroupedMatmul>(command.operation))
      ++counts.matmuls;
    if (const auto* repeat = std::get_if<Repeat>(&command.operation))
      add_counts(*repeat->body, counts);
  }
}

bool is_library_call(const Command::Operation& operation) {
  return std::holds_alternative<Matmul>(operation) ||
         std::holds_alternative<GroupedMatmul>(operation) ||
         std::holds_alternative<Attention>(operation) ||
         std::holds_alternative<Convolution>(operation);
}

bool is_update(const CommandList& list, const Command& command) {
  return command.origin.phase == Phase::update &&
         std::ranges::any_of(command.accesses().writes, [&](const View* view) {
           return list.buffers[view->address.buffer].space == Buffer::Space::input;
         });
}

void add_bytes(const CommandList& list, std::int64_t rounds, BytesMoved& moved) {
  for (const Command& command : list.commands) {
    const auto* repeat = std::get_if<Repeat>(&command.operation);
    if (repeat != nullptr && !repeat->is_native) {
      add_bytes(*repeat->body, rounds * repeat->rounds, moved);
      continue;
    }
    std::int64_t& total = is_library_call(command.operation) ? moved.libraries
                          : is_update(list, command)         ? moved.updates
                                                             : moved.kernels;
    total += rounds * bytes_moved(command);
  }
}

}  // namespace

std::string describe(const CommandList& list) {
  std::string text;
  list_commands(text, list, "");
  return text;
}

CommandCounts count_commands(const CommandList& list) {
  CommandCounts counts;
  add_counts(list, counts);
  return counts;
}

std::int64_t bytes_moved(const Command& command) {
  // These two touch only the elements that their indices name.
  if (const auto* gather = std::get_if<Gather>(&command.operation)) {
    return std::min(gather->table.distinct_bytes(), gather->result.type.bytes()) +
           gather->indices.distinct_bytes() + gather->result.type.bytes();
  }
  if (const auto* scatter = std::get_if<ScatterAdd>(&command.operation)) {
    return 2 * std::min(scatter->table.type.bytes(), scatter->updates.type.bytes()) +
           scatter->indices.distinct_bytes() + scatter->updates.distinct_bytes();
  }
  std::int64_t bytes = 0;
  const auto [reads, writes] = command.accesses();
  for (const View* view : reads) bytes += view->distinct_bytes();
  for (const View* view : writes) bytes += view->distinct_bytes();
  return bytes;
}

BytesMoved bytes_moved(const CommandList& list) {
  BytesMoved moved;
  add_bytes(list, 1, moved);
  return moved;
}

}  // namespace gradatim::lowering
