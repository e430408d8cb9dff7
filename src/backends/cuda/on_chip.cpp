#include "backends/cuda/on_chip.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "backends/cuda/codegen/scan_kernel.h"

namespace gradatim::cuda {
namespace {

using lowering::Buffer;
using lowering::CommandList;
using lowering::LoopNest;
using lowering::Repeat;

// What a block gets on every card without asking for more.
constexpr std::int64_t kSharedBytes = 48 << 10;
// Of a nest that is no product: with more turns for each thread, they are a loop.
constexpr std::int64_t kMostUnrolledTurns = 4;

// The next axis of the grid, if the body is nothing but another parallel loop.
Repeat* next_in_grid(const Repeat& repeat) {
  std::vector<Command>& commands = repeat.body->commands;
  auto* inner = commands.size() == 1 ? std::get_if<Repeat>(&commands[0].operation) : nullptr;
  return inner != nullptr && inner->order == Repeat::Order::parallel ? inner : nullptr;
}

void align_to_vectors(CommandList& list) {
  list.alignment = kVectorBytes;
  for (Buffer& buffer : list.buffers) buffer.alignment = std::gcd(buffer.alignment, kVectorBytes);
  for (Command& command : list.commands) {
    if (auto* repeat = std::get_if<Repeat>(&command.operation)) align_to_vectors(*repeat->body);
  }
}

std::int64_t threads_wanted(const CommandList& list) {
  std::int64_t most = 1;
  for (const Command& command : list.commands) {
    if (const auto* repeat = std::get_if<Repeat>(&command.operation)) {
      most = std::max(most, threads_wanted(*repeat->body));
    } else if (const auto* nest = std::get_if<LoopNest>(&command.operation)) {
      most = std::max(most, useful_threads(*nest));
    } else {
      most = std::max(most, command.writes().front().type.numel());
    }
  }
  return most;
}

// The memory that a block has used since its last barrier.
class Hazards {
 public:
  explicit Hazards(const CommandList& list) : list_(list) {}

  // Returns whether the command must wait for a barrier.
  bool add(const Command& command) {
    std::vector<Use> uses;
    for (const View& view : command.reads()) uses.push_back(use_of(view, /*writes=*/false));
    for (const View& view : command.writes()) uses.push_back(use_of(view, /*writes=*/true));
    if (command.scratch) uses.push_back(use_of(*command.scratch, /*writes=*/true));
    const bool waits = std::ranges::any_of(uses, [&](const Use& a) {
      return std::ranges::any_of(uses_, [&](const Use& b) {
        return (a.writes || b.writes) && a.view.may_overlap(b.view);
      });
    });
    if (waits) uses_.clear();
    uses_.insert(uses_.end(), uses.begin(), uses.end());
    return waits;
  }

 private:
  struct Use {
    View view;
    bool writes;
  };

  // Temporaries take turns at the same bytes, so the arena counts as one more buffer.
  Use use_of(View view, bool writes) const {
    const Buffer& buffer = list_.buffers[view.address.buffer];
    if (buffer.space == Buffer::Space::arena)
      view.address = {static_cast<int>(list_.buffers.size()), buffer.at + view.address.offset};
    return {std::move(view), writes};
  }

  const CommandList& list_;
  std::vector<Use> uses_;
};

// Where the buffers of one list lie.
struct Places {
  Place at(const Address& address) const {
    Place place = address.buffer == Address::kNoBuffer ? Place{} : of_buffers[address.buffer];
    place.offset += address.offset;
    return place;
  }

  std::vector<Place> of_buffers;
};

class KernelPlanner {
 public:
  KernelPlanner(const Loader& loader, int threads) : loader_(loader), threads_(threads) {}

  std::int64_t shared_bytes() const { return shared_bytes_; }

  // `bound` has a place for each binding, and `scratch` one for the command's scratch, if any.
  BlockLoop plan(const Repeat& repeat, std::span<const Place> bound,
                 const std::optional<Place>& scratch, bool is_grid) {
    CommandList& list = *repeat.body;
    const bool is_parallel = repeat.order == Repeat::Order::parallel;
    BlockLoop loop{repeat.rounds, is_parallel && !is_grid ? Repeat::Order::forward : repeat.order};
    if (!scratch) shared_bytes_ = std::max(shared_bytes_, list.arena_bytes);
    ++depth_;
    const Places places = locate(repeat, bound, scratch.value_or(Place{Place::Base::shared}),
                                 scratch && is_parallel ? list.arena_bytes : 0);
    Hazards hazards(list);
    for (Command& command : list.commands) {
      if (hazards.add(command)) loop.body.emplace_back(Barrier{});
      const auto* inner = std::get_if<Repeat>(&command.operation);
      if (inner == nullptr) {
        add_kernels(loop, list, command, places);
        continue;
      }
      std::vector<Place> bindings;
      for (const Repeat::Binding& binding : inner->bindings)
        bindings.push_back(places.at(binding.in_round(0)));
      const std::optional<Place> room =
          command.scratch ? std::optional(places.at(command.scratch->address)) : std::nullopt;
      loop.body.emplace_back(
          plan(*inner, bindings, room, is_grid && inner == next_in_grid(repeat)));
    }
    if (!is_grid) loop.body.emplace_back(Barrier{});
    --depth_;
    return loop;
  }

 private:
  Places locate(const Repeat& repeat, std::span<const Place> bound, const Place& arena,
                std::int64_t arena_step) const {
    std::set<int> written;
    for (const Command& command : repeat.body->commands) {
      for (const View& view : command.writes()) written.insert(view.address.buffer);
    }
    Places places;
    for (const Buffer& buffer : repeat.body->buffers) {
      Place place = arena;
      std::int64_t step = arena_step;
      if (buffer.space == Buffer::Space::constant) {
        place = {Place::Base::constant, buffer.at, loader_.layout.constants.at(buffer.at)};
        step = 0;
      } else if (buffer.space == Buffer::Space::input) {
        place = bound[buffer.at];
        step = repeat.bindings[buffer.at].step;
      } else {
        place.offset += buffer.at;
      }
      place.steps.resize(depth_);
      place.steps.back() = step;
      place.is_read_only = buffer.space == Buffer::Space::input &&
                           !written.contains(static_cast<int>(places.of_buffers.size()));
      places.of_buffers.push_back(std::move(place));
    }
    return places;
  }

  void add_kernels(BlockLoop& loop, const CommandList& list, Command& command,
                   const Places& places) {
    int count = 0;
    const auto add = [&](GpuKernel kernel, const std::vector<Address>& arguments, bool is_product) {
      if (count++ > 0) loop.body.emplace_back(Barrier{});
      const bool is_unrolled = is_product || kernel.busy_threads <= kMostUnrolledTurns * threads_;
      InlinedKernel call{std::move(kernel), {}, is_unrolled};
      for (const Address& argument : arguments) call.arguments.push_back(places.at(argument));
      loop.body.emplace_back(std::move(call));
    };
    if (const auto* nest = std::get_if<LoopNest>(&command.operation)) {
      std::vector<Address> arguments;
      for (const View& view : nest->tensors) arguments.push_back(view.address);
      const Tiling tiling = choose_block_tiling(*nest, list, threads_, reads_rows(*nest, places));
      add(loop_nest_kernel(nest->kernel, tiling, /*is_predicated=*/false, 1), arguments,
          nest->kernel.has_dot());
      return;
    }
    // The whole kernel is predicated, if need be.
    Loader inner{list, /*may_fail=*/false, loader_.layout, loader_.needs, loader_.outcomes};
    inner.inline_kernel = [&](GpuKernel kernel, const std::vector<Address>& arguments) {
      add(std::move(kernel), arguments, /*is_product=*/false);
    };
    load_commands(inner, {&command, 1});
  }

  // Whether every step reads a matrix that is dense along the nest's rows. With a thread for each
  // row, a warp would then meet one bank of shared memory, or 32 lines of the cache.
  static bool reads_rows(const LoopNest& nest, const Places& places) {
    if (!nest.axis) return false;
    const std::int64_t length = nest.shape[*nest.axis];
    return std::ranges::any_of(nest.tensors, [&](const View& view) {
      const Place place = places.at(view.address);
      const bool is_held = place.base == Place::Base::parameter && place.is_read_only &&
                           place.steps.back() == 0 &&
                           view.distinct_bytes() <= kHeldBytesPerThread * kMostScanThreads;
      return !is_held && view.strides[*nest.axis] == view.element_bytes() &&
             view.distinct_bytes() >= kWarpSize * length * view.element_bytes();
    });
  }

  const Loader& loader_;
  int threads_;
  std::size_t depth_ = 0;
  std::int64_t shared_bytes_ = 0;
};

}  // namespace

void use_shared_memory(Repeat& native) {
  align_to_vectors(*native.body);
  for (Repeat* axis = &native; axis != nullptr; axis = next_in_grid(*axis))
    axis->on_chip_bytes = kSharedBytes;
}

void load_on_chip(Loader& loader, Command& native) {
  const auto& repeat = std::get<Repeat>(native.operation);
  std::vector<Address> arguments;
  const auto pass = [&](const Address& address) {
    arguments.push_back(address);
    return Place{Place::Base::parameter, std::ssize(arguments) - 1};
  };
  std::vector<Place> bound;
  for (const Repeat::Binding& binding : repeat.bindings) bound.push_back(pass(binding.in_round(0)));
  const std::optional<Place> scratch =
      native.scratch ? std::optional(pass(native.scratch->address)) : std::nullopt;

  const auto threads = static_cast<int>(
      std::min<std::int64_t>(round_up(threads_wanted(*repeat.body), kWarpSize), kMostScanThreads));
  KernelPlanner planner(loader, threads);
  BlockLoop loop = planner.plan(repeat, bound, scratch, /*is_grid=*/true);
  GpuKernel kernel = scan_kernel({std::move(loop), threads, static_cast<int>(arguments.size()),
                                  planner.shared_bytes(), loader.is_predicated(native)});
  native.name = fmt::format("scan in {} blocks of {} threads", kernel.blocks, threads);
  loader.launch(native, std::move(kernel), std::move(arguments));
}

}  // namespace gradatim::cuda
