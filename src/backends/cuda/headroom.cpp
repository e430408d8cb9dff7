#include "backends/cuda/headroom.h"

#include <algorithm>
#include <numeric>

namespace gradatim::cuda {
namespace {

// A buffer of this size may always live for longer.
constexpr std::int64_t kSmallBytes = 64 << 10;
// 1 / kGapShare of the peak is left for the gaps between buffers.
constexpr std::int64_t kGapShare = 16;

}  // namespace

Headroom::Headroom(const lowering::CommandList& list)
    : list_(list), first_(list.buffers.size(), -1), free_bytes_(list.commands.size() + 1) {
  std::vector<int> last(list.buffers.size());
  for (int position = 0; position < std::ssize(list.commands); ++position) {
    const lowering::Command& command = list.commands[position];
    std::vector<lowering::View> views = command.reads();
    std::ranges::move(command.writes(), std::back_inserter(views));
    if (command.scratch) views.push_back(*command.scratch);
    for (const lowering::View& view : views) {
      const int buffer = view.address.buffer;
      if (list.buffers[buffer].space != lowering::Buffer::Space::arena) continue;
      if (first_[buffer] < 0) first_[buffer] = position;
      last[buffer] = position;
    }
  }
  for (std::size_t buffer = 0; buffer < first_.size(); ++buffer) {
    if (first_[buffer] < 0) continue;
    free_bytes_[first_[buffer]] -= list.buffers[buffer].bytes;
    free_bytes_[last[buffer] + 1] += list.buffers[buffer].bytes;
  }
  std::partial_sum(free_bytes_.begin(), free_bytes_.end(), free_bytes_.begin());
  const std::int64_t peak = -std::ranges::min(free_bytes_);
  for (std::size_t position = 0; position < list.commands.size(); ++position) {
    // What a body needs is not planned yet.
    const bool has_body =
        std::holds_alternative<lowering::Repeat>(list.commands[position].operation);
    free_bytes_[position] = has_body ? 0 : free_bytes_[position] + peak - peak / kGapShare;
  }
}

bool Headroom::try_to_extend(std::span<const lowering::View> views, int position) {
  std::vector<int> buffers;
  int end = position;
  for (const lowering::View& view : views) {
    const int buffer = view.address.buffer;
    if (first_[buffer] <= position || list_.buffers[buffer].bytes <= kSmallBytes ||
        std::ranges::count(buffers, buffer) > 0) {
      continue;
    }
    buffers.push_back(buffer);
    end = std::max(end, first_[buffer]);
  }
  const auto needed_at = [&](int during) {
    std::int64_t bytes = 0;
    for (const int buffer : buffers)
      bytes += during < first_[buffer] ? list_.buffers[buffer].bytes : 0;
    return bytes;
  };
  for (int during = position; during < end; ++during) {
    if (needed_at(during) > free_bytes_[during]) return false;
  }
  for (int during = position; during < end; ++during) free_bytes_[during] -= needed_at(during);
  for (const int buffer : buffers) first_[buffer] = position;
  return true;
}

}  // namespace gradatim::cuda
