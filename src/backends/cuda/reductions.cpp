// Reductions in two stages. Neither uses an atomic, so sums keep one order.
#include <algorithm>
#include <map>
#include <numeric>

#include "backends/cuda/codegen/tiling.h"
#include "backends/cuda/legalize.h"

namespace gradatim::cuda {
namespace {

using lowering::Command;
using lowering::CommandBuilder;
using lowering::Kernel;
using lowering::LoopNest;
using lowering::View;

// About half of what a large card holds at once.
constexpr std::int64_t kEnoughThreads = 128 << 10;
// A thread should take at least so many steps, or the partial results cost as much as the operands.
constexpr std::int64_t kLeastSteps = 32;

// The length of a row's chunks, or nothing if the nest is best left whole.
std::optional<std::int64_t> chunk_length(const LoopNest& nest, const lowering::CommandList& list) {
  if (!nest.axis) return std::nullopt;
  const Tiling tiling = choose_tiling(nest, list);
  const std::int64_t chunks = std::min(kEnoughThreads / (tiling.groups() * tiling.threads_per_row),
                                       tiling.steps() / kLeastSteps);
  if (chunks < 4) return std::nullopt;
  // Chunks start on whole vectors. A divisor leaves no remainder, which would need a launch.
  constexpr std::int64_t kGrain = 8;
  const std::int64_t wanted = round_up(ceil_div(tiling.along.extent, chunks), kGrain);
  for (std::int64_t length = wanted; length < 2 * wanted; length += kGrain) {
    if (tiling.along.extent % length == 0) return length;
  }
  return wanted;
}

// Builds a nest from the nodes of another that it turns out to need.
class NestBuilder {
 public:
  NestBuilder(const LoopNest& source, Shape shape, int axis,
              std::function<View(const View&)> view_for)
      : source_(source),
        nest_{.shape = std::move(shape), .axis = axis},
        view_for_(std::move(view_for)) {}

  Kernel& kernel() { return nest_.kernel; }

  int add_tensor(View view) {
    nest_.tensors.push_back(std::move(view));
    return static_cast<int>(nest_.tensors.size()) - 1;
  }

  void replace(int old, int node) { nodes_[old] = node; }

  int node_for(int old) {
    if (const auto found = nodes_.find(old); found != nodes_.end()) return found->second;
    Kernel::Node node = source_.kernel.nodes()[old];
    for (int& operand : node.operands) operand = node_for(operand);
    if (node.tensor >= 0) node.tensor = add_tensor(view_for_(source_.tensors[node.tensor]));
    return nodes_[old] = nest_.kernel.add(std::move(node));
  }

  void keep_stores(bool per_row) {
    for (const Kernel::Store& store : source_.kernel.stores()) {
      if (source_.kernel.nodes()[store.node].per_row != per_row) continue;
      const int value = node_for(store.node);
      nest_.kernel.store(value, add_tensor(view_for_(source_.tensors[store.tensor])));
    }
  }

  LoopNest finish() && { return std::move(nest_); }

 private:
  const LoopNest& source_;
  LoopNest nest_;
  std::function<View(const View&)> view_for_;
  std::map<int, int> nodes_;
};

// Splits the first pass of a nest.
class Splitter {
 public:
  Splitter(CommandBuilder& out, const Command& command, std::int64_t length)
      : out_(out),
        command_(command),
        nest_(std::get<LoopNest>(command.operation)),
        axis_(*nest_.axis),
        length_(length),
        chunks_(ceil_div(nest_.shape[axis_], length)) {}

  // Returns the nest of the later passes, if there are any.
  std::optional<LoopNest> run() {
    // The second stage reads along the chunks, so they lie side by side.
    ir::Integers order(nest_.shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + axis_, order.begin() + axis_ + 1, order.end());
    for (int id = 0; id < std::ssize(nest_.kernel.nodes()); ++id) {
      const Kernel::Node& node = nest_.kernel.nodes()[id];
      if (node.reduces() && node.stage == 1)
        partials_[id] = out_.temporary({node.accumulator_dtype(), with_row(chunks_)}, order);
    }
    const std::int64_t whole = nest_.shape[axis_] / length_;
    reduce_chunks(0, whole, length_);
    if (whole < chunks_) reduce_chunks(whole, 1, nest_.shape[axis_] % length_);
    return combine_chunks();
  }

 private:
  bool has_one_pass() const { return nest_.kernel.last_pass() == 0; }

  Shape with_row(std::int64_t extent) const {
    Shape shape = nest_.shape;
    shape[axis_] = extent;
    return shape;
  }

  void add(NestBuilder builder, std::string_view stage, std::int64_t flops) {
    if (builder.kernel().stores().empty()) return;
    out_.add(std::move(builder).finish(), command_.name + ", " + std::string(stage), flops);
  }

  void reduce_chunks(std::int64_t first, std::int64_t count, std::int64_t length) {
    Shape shape = with_row(length);
    shape.insert(shape.begin() + axis_, count);
    NestBuilder builder(nest_, shape, axis_ + 1, [&](const View& view) {
      return view.in_chunks(axis_, first * length_, count, length);
    });
    Kernel& kernel = builder.kernel();
    for (const auto& [id, partial] : partials_) {
      const Kernel::Node& node = nest_.kernel.nodes()[id];
      const int term = kernel.convert(builder.node_for(node.operands[0]), partial.type.dtype);
      kernel.store(kernel.apply(node.kind, {term}),
                   builder.add_tensor(partial.in_chunks(axis_, first, count, 1)));
    }
    if (has_one_pass()) builder.keep_stores(/*per_row=*/false);
    add(std::move(builder), "in chunks", first == 0 ? command_.flops : 0);
  }

  std::optional<LoopNest> combine_chunks() {
    NestBuilder totals(nest_, with_row(partials_.empty() ? 1 : chunks_), axis_, std::identity());
    NestBuilder rest(nest_, nest_.shape, axis_, std::identity());
    for (const auto& [id, partial] : partials_) {
      const Kernel::Node& node = nest_.kernel.nodes()[id];
      Kernel& kernel = totals.kernel();
      const int term = kernel.load(totals.add_tensor(partial), partial.type.dtype);
      const int total = kernel.convert(kernel.apply(node.kind, {term}), node.dtype);
      totals.replace(id, total);
      if (has_one_pass()) continue;
      const View kept = out_.temporary({node.dtype, with_row(1)});
      kernel.store(total, totals.add_tensor(kept));
      rest.replace(id, rest.kernel().load(rest.add_tensor(kept), node.dtype, /*per_row=*/true));
    }
    if (has_one_pass()) totals.keep_stores(/*per_row=*/true);
    add(std::move(totals), "totals", 0);
    if (has_one_pass()) return std::nullopt;
    rest.keep_stores(/*per_row=*/false);
    rest.keep_stores(/*per_row=*/true);
    return std::move(rest).finish();
  }

  CommandBuilder& out_;
  const Command& command_;
  const LoopNest& nest_;
  int axis_;
  std::int64_t length_;
  std::int64_t chunks_;
  // For each reduction of the first pass, by its node.
  std::map<int, View> partials_;
};

}  // namespace

void legalize_loop_nest(const Legalizer& legalizer, Command command) {
  CommandBuilder& out = legalizer.out;
  while (!legalizer.is_on_chip) {
    const auto length = chunk_length(std::get<LoopNest>(command.operation), out.list());
    if (!length) break;
    std::optional<LoopNest> rest = Splitter(out, command, *length).run();
    if (!rest) return;
    command.operation = *std::move(rest);
    command.flops = 0;
  }
  out.add(std::move(command));
}

}  // namespace gradatim::cuda
