#include "backends/cuda/batches.h"

#include <algorithm>
#include <map>
#include <set>

#include "backends/cuda/codegen/kernels.h"

namespace gradatim::cuda {
namespace {

using lowering::Command;
using lowering::CommandList;
using lowering::LoopNest;
using lowering::View;

// A nest of more elements fills the card for longer than its launch takes.
constexpr std::int64_t kBatchedElements = 1 << 20;
// Moving a nest keeps temporaries alive for longer, so those must be no larger than this.
constexpr std::int64_t kSmallBytes = 64 << 10;
constexpr std::size_t kMostNests = 32;
// A kernel's parameters may take 4 KiB.
constexpr std::size_t kMostArguments = 500;

const lowering::Buffer& buffer_of(const CommandList& list, const View& view) {
  return list.buffers[view.address.buffer];
}

bool can_batch(const Command& command) {
  const auto* nest = std::get_if<LoopNest>(&command.operation);
  return nest != nullptr && numel(nest->shape) <= kBatchedElements;
}

bool has_only_small_temporaries(const CommandList& list, const std::vector<View>& views) {
  return std::ranges::all_of(views, [&](const View& view) {
    const lowering::Buffer& buffer = buffer_of(list, view);
    return buffer.space != lowering::Buffer::Space::arena || buffer.bytes <= kSmallBytes;
  });
}

// The passes run each update as soon as its gradient is there, to free it. A small one can wait
// until the end, where it finds others like it.
void delay_small_updates(CommandList& list) {
  std::set<int> read_later;
  std::set<int> written_later;
  std::vector<bool> can_wait(list.commands.size());
  for (std::size_t i = list.commands.size(); i-- > 0;) {
    const std::vector<View> reads = list.commands[i].reads();
    const std::vector<View> writes = list.commands[i].writes();
    const auto is_overwritten = [&](const View& view) {
      return written_later.contains(view.address.buffer);
    };
    const auto is_final_state = [&](const View& view) {
      return buffer_of(list, view).is_guarded && !read_later.contains(view.address.buffer) &&
             !is_overwritten(view);
    };
    can_wait[i] = can_batch(list.commands[i]) && has_only_small_temporaries(list, reads) &&
                  std::ranges::all_of(writes, is_final_state) &&
                  std::ranges::none_of(reads, is_overwritten);
    // Those that wait keep their order.
    if (can_wait[i]) continue;
    for (const View& view : reads) read_later.insert(view.address.buffer);
    for (const View& view : writes) written_later.insert(view.address.buffer);
  }
  std::vector<Command> reordered;
  for (const bool waits : {false, true}) {
    for (std::size_t i = 0; i < can_wait.size(); ++i) {
      if (can_wait[i] == waits) reordered.push_back(std::move(list.commands[i]));
    }
  }
  list.commands = std::move(reordered);
}

// Moves each nest up into the latest batch of its kernel, if nothing that it depends on is there or
// after it.
class Batcher {
 public:
  explicit Batcher(const CommandList& list)
      : list_(list), last_read_(list.buffers.size(), -1), last_write_(list.buffers.size(), -1) {}

  void add(Command command) {
    const std::vector<View> reads = command.reads();
    const std::vector<View> writes = command.writes();
    const bool stores_state = std::ranges::any_of(
        writes, [&](const View& view) { return buffer_of(list_, view).is_guarded; });
    int dependency = stores_state ? last_failure_ : -1;
    for (const View& view : reads)
      dependency = std::max(dependency, last_write_[view.address.buffer]);
    for (const View& view : writes)
      dependency =
          std::max({dependency, last_read_[view.address.buffer], last_write_[view.address.buffer]});

    auto batch = static_cast<int>(batches_.size());
    if (can_batch(command)) {
      const auto& nest = std::get<LoopNest>(command.operation);
      const Hash key =
          loop_nest_kernel(nest.kernel, choose_tiling(nest, list_), stores_state, 1).source.key;
      int& latest = latest_.try_emplace(key, batch).first->second;
      const bool is_next = latest + 1 == batch;
      if (latest <= dependency || !(is_next || has_only_small_temporaries(list_, writes)))
        latest = batch;
      batch = latest;
    }
    for (const View& view : reads)
      last_read_[view.address.buffer] = std::max(last_read_[view.address.buffer], batch);
    for (const View& view : writes) last_write_[view.address.buffer] = batch;
    if (command.may_fail()) last_failure_ = batch;
    if (batch == std::ssize(batches_)) batches_.emplace_back();
    batches_[batch].push_back(std::move(command));
  }

  std::vector<Command> finish() && {
    std::vector<Command> commands;
    for (std::vector<Command>& batch : batches_) {
      const auto* nest = std::get_if<LoopNest>(&batch.front().operation);
      const std::size_t most =
          nest != nullptr ? std::min(kMostNests, kMostArguments / nest->tensors.size()) : 1;
      for (std::size_t i = 0; i < batch.size(); ++i)
        commands.emplace_back(std::move(batch[i])).is_concurrent = i % most != 0;
    }
    return commands;
  }

 private:
  const CommandList& list_;
  std::vector<std::vector<Command>> batches_;
  // The rest are numbers of batches: by kernel, by buffer, and of the last command that may fail.
  std::map<Hash, int> latest_;
  std::vector<int> last_read_;
  std::vector<int> last_write_;
  int last_failure_ = -1;
};

}  // namespace

void batch_loop_nests(CommandList& list) {
  delay_small_updates(list);
  Batcher batcher(list);
  for (Command& command : list.commands) batcher.add(std::move(command));
  list.commands = std::move(batcher).finish();
}

}  // namespace gradatim::cuda
