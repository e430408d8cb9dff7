#include "backends/cuda/runtime/workspace.h"

#include <algorithm>
#include <cstring>

namespace gradatim::cuda {
namespace {

using lowering::Buffer;

void find_constants(const lowering::CommandList& list,
                    std::map<std::int64_t, std::int64_t>& found) {
  for (const Buffer& buffer : list.buffers) {
    if (buffer.space == Buffer::Space::constant) found.try_emplace(buffer.at);
  }
  for (const lowering::Command& command : list.commands) {
    if (const auto* repeat = std::get_if<lowering::Repeat>(&command.operation))
      find_constants(*repeat->body, found);
  }
}

bool is_print(const lowering::Command& command) {
  return std::holds_alternative<lowering::Print>(command.operation);
}

}  // namespace

WorkspaceLayout::WorkspaceLayout(const lowering::CommandList& list)
    : status(list.arena_bytes),
      report_bytes(std::int64_t{sizeof(Status)} +
                   kPrintBytes * std::ranges::count_if(list.commands, is_print)),
      header(report_bytes) {
  find_constants(list, constants);
  for (auto& [bits, offset] : constants) {
    offset = std::ssize(header);
    header.resize(offset + sizeof(bits));
    std::memcpy(&header[offset], &bits, sizeof(bits));
  }

  bytes = status + round_up(std::ssize(header), list.alignment);
  for (const Buffer& buffer : list.buffers) {
    std::optional<std::int64_t>& offset = offsets.emplace_back();
    if (buffer.space == Buffer::Space::arena) {
      offset = buffer.at;
    } else if (buffer.space == Buffer::Space::constant) {
      offset = status + constants.at(buffer.at);
    } else if (!buffer.is_resident) {
      offset = bytes;
      bytes += round_up(buffer.bytes, list.alignment);
    }
  }
}

}  // namespace gradatim::cuda
