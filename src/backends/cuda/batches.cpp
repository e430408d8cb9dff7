#include "backends/cuda/batches.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "backends/cuda/headroom.h"

namespace gradatim::cuda {
namespace {

using lowering::Command;
using lowering::CommandList;
using lowering::LoopNest;
using lowering::View;

// A nest of more elements fills the card for longer than its launch takes.
constexpr std::int64_t kBatchedElements = 1 << 20;
constexpr std::size_t kMostNests = 32;
// Each of these adds its code to the kernel.
constexpr std::size_t kMostDifferentNests = 4;
// A kernel's parameters may take 4 KiB.
constexpr std::size_t kMostArguments = 500;

const LoopNest* nest_of(const Command& command) {
  return std::get_if<LoopNest>(&command.operation);
}

Hash kernel_key(const LoopNest& nest, const CommandList& list, bool is_predicated) {
  return loop_nest_kernel(nest.kernel, choose_tiling(nest, list), is_predicated, 1).source.key;
}

// In one launch of its kernel.
std::size_t most_nests(const LoopNest& nest) {
  return std::min(kMostNests, kMostArguments / nest.tensors.size());
}

// Moves each nest up into the latest batch of its kernel, if nothing that it depends on is there or
// after it. Given the commands in reverse, it moves them down.
class Batcher {
 public:
  Batcher(CommandList& list, bool is_reversed)
      : list_(list),
        is_reversed_(is_reversed),
        headroom_(list),
        reads_(list.buffers.size()),
        writes_(list.buffers.size()) {}

  void run() && {
    for (int position = 0; position < std::ssize(list_.commands); ++position) add(position);
    if (!is_reversed_) join_different_nests();
    std::vector<Command> commands;
    for (const Batch& batch : batches_) {
      for (const int member : batch.members) {
        commands.emplace_back(std::move(list_.commands[member])).is_concurrent =
            member != batch.members.front();
      }
    }
    list_.commands = std::move(commands);
  }

 private:
  struct Batch {
    // Positions in the list. All run at that of the first.
    std::vector<int> members;
    // The latest batch that a member depends on.
    int dependency = -1;
    bool stores_state = false;
    std::size_t arguments = 0;
  };

  struct Access {
    int batch;
    // Nothing if it may be anywhere in the buffer, as in the rounds of a loop.
    std::optional<View> view;
  };
  // For each buffer.
  using Accesses = std::vector<std::vector<Access>>;

  static int last_conflict(const Accesses& earlier, const std::vector<View>& views, bool is_exact) {
    int last = -1;
    for (const View& view : views) {
      for (const Access& access : earlier[view.address.buffer] | std::views::reverse) {
        if (access.batch > last && (!is_exact || !access.view || access.view->may_overlap(view)))
          last = access.batch;
      }
    }
    return last;
  }

  static void note(Accesses& accesses, const std::vector<View>& views, bool is_exact, int batch) {
    for (const View& view : views)
      accesses[view.address.buffer].push_back(
          {batch, is_exact ? std::optional(view) : std::nullopt});
  }

  bool try_to_move(const std::vector<int>& members, const Batch& into) {
    std::vector<View> views;
    for (const int member : members) {
      std::ranges::move(list_.commands[member].reads(), std::back_inserter(views));
      std::ranges::move(list_.commands[member].writes(), std::back_inserter(views));
    }
    return headroom_.try_to_extend(views, into.members.front());
  }

  void add(int position) {
    const Command& command = list_.commands[position];
    const LoopNest* nest = nest_of(command);
    const bool is_exact = nest != nullptr;
    const std::vector<View> reads = command.reads();
    const std::vector<View> writes = command.writes();
    const bool stores_state = std::ranges::any_of(
        writes, [&](const View& view) { return list_.buffers[view.address.buffer].is_guarded; });
    const int dependency =
        std::max({stores_state && !is_reversed_ ? last_failure_ : -1,
                  last_conflict(writes_, reads, is_exact), last_conflict(reads_, writes, is_exact),
                  last_conflict(writes_, writes, is_exact)});

    auto number = static_cast<int>(batches_.size());
    if (nest != nullptr && numel(nest->shape) <= kBatchedElements) {
      int& latest =
          latest_.try_emplace(kernel_key(*nest, list_, stores_state), number).first->second;
      const bool joins = latest < number && latest > dependency &&
                         batches_[latest].members.size() < most_nests(*nest) &&
                         (try_to_move({position}, batches_[latest]) || latest + 1 == number);
      number = latest = joins ? latest : number;
    }
    note(reads_, reads, is_exact, number);
    note(writes_, writes, is_exact, number);
    if (command.may_fail()) last_failure_ = number;
    if (number == std::ssize(batches_)) batches_.push_back({.stores_state = stores_state});
    Batch& batch = batches_[number];
    batch.members.push_back(position);
    batch.dependency = std::max(batch.dependency, dependency);
    if (nest != nullptr) batch.arguments += nest->tensors.size();
  }

  bool is_pointwise(const Batch& batch) const {
    const LoopNest* nest = nest_of(list_.commands[batch.members.front()]);
    return nest != nullptr && !nest->axis;
  }

  void join_different_nests() {
    for (int first = 0, next = 1; next < std::ssize(batches_); ++next) {
      Batch& joined = batches_[first];
      Batch& batch = batches_[next];
      if (!is_pointwise(joined) || !is_pointwise(batch) || batch.dependency >= first ||
          joined.stores_state != batch.stores_state ||
          joined.members.size() + batch.members.size() > kMostDifferentNests ||
          joined.arguments + batch.arguments > kMostArguments ||
          !(try_to_move(batch.members, joined) || are_small(batch))) {
        first = next;
        continue;
      }
      joined.arguments += batch.arguments;
      std::ranges::move(std::exchange(batch.members, {}), std::back_inserter(joined.members));
    }
  }

  bool are_small(const Batch& batch) const {
    return numel(nest_of(list_.commands[batch.members.front()])->shape) <= kBatchedElements;
  }

  CommandList& list_;
  bool is_reversed_;
  Headroom headroom_;
  std::vector<Batch> batches_;
  Accesses reads_;
  Accesses writes_;
  // Numbers of batches: the latest for each kernel, and that of the last command that may fail.
  std::map<Hash, int> latest_;
  int last_failure_ = -1;
};

}  // namespace

// The passes run each update or sum as soon as it can, to free its operands. Later, it may find
// others like it. The conversions of weights find theirs earlier.
void batch_loop_nests(CommandList& list) {
  std::ranges::reverse(list.commands);
  Batcher(list, /*is_reversed=*/true).run();
  std::ranges::reverse(list.commands);
  Batcher(list, /*is_reversed=*/false).run();
}

BatchKernel kernel_of_batch(std::span<const Command> batch, const CommandList& list,
                            bool is_predicated) {
  const auto key_of = [&](const Command& command) {
    return kernel_key(*nest_of(command), list, is_predicated);
  };
  std::vector<lowering::Address> arguments;
  for (const Command& command : batch) {
    for (const View& view : nest_of(command)->tensors) arguments.push_back(view.address);
  }
  if (std::ranges::count(batch, key_of(batch.front()), key_of) == std::ssize(batch)) {
    // Long batches of any length share one kernel, which leaves less to compile.
    const LoopNest& nest = *nest_of(batch.front());
    const std::size_t places =
        batch.size() <= kMostDifferentNests ? batch.size() : most_nests(nest);
    arguments.resize(places * nest.tensors.size());
    return {loop_nest_kernel(nest.kernel, choose_tiling(nest, list), is_predicated,
                             static_cast<int>(places)),
            std::move(arguments), static_cast<int>(batch.size())};
  }
  std::vector<TiledKernel> nests;
  for (const Command& command : batch)
    nests.push_back({nest_of(command)->kernel, choose_tiling(*nest_of(command), list)});
  return {pointwise_nests_kernel(nests, is_predicated), std::move(arguments), 1};
}

}  // namespace gradatim::cuda
