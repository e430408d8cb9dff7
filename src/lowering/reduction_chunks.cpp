#include "lowering/reduction_chunks.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace gradatim::lowering {
namespace {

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
  Splitter(CommandBuilder& out, const Command& command, const Chunking& chunking,
           std::int64_t length)
      : out_(out),
        command_(command),
        chunking_(chunking),
        nest_(std::get<LoopNest>(command.operation)),
        axis_(*nest_.axis),
        length_(length),
        chunks_(ceil_div(nest_.shape[axis_], length)) {}

  // Returns the nest of the later passes, if there are any.
  std::optional<LoopNest> run() {
    const ir::Integers order = order_of_partials();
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

  // Their axes, from the outermost in memory.
  ir::Integers order_of_partials() const {
    ir::Integers order(nest_.shape.size());
    std::iota(order.begin(), order.end(), 0);
    order.erase(order.begin() + axis_);
    order.insert(chunking_.keeps_rows_together ? order.end() : order.begin(), axis_);
    return order;
  }

  Shape with_row(std::int64_t extent) const {
    Shape shape = nest_.shape;
    shape[axis_] = extent;
    return shape;
  }

  Command as_stage(NestBuilder builder, std::string_view stage, std::int64_t flops) const {
    return {std::move(builder).finish(), command_.name + ", " + std::string(stage), command_.origin,
            flops};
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
    if (kernel.stores().empty()) return;
    out_.add(as_stage(std::move(builder), "in chunks", first == 0 ? command_.flops : 0));
  }

  void add_totals(Command totals) {
    if (chunking_.keeps_rows_together) {
      out_.add(std::move(totals));
    } else {
      add_in_chunks(out_, std::move(totals), chunking_);
    }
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
    if (!totals.kernel().stores().empty()) add_totals(as_stage(std::move(totals), "totals", 0));
    if (has_one_pass()) return std::nullopt;
    rest.keep_stores(/*per_row=*/false);
    rest.keep_stores(/*per_row=*/true);
    return std::move(rest).finish();
  }

  CommandBuilder& out_;
  const Command& command_;
  const Chunking& chunking_;
  const LoopNest& nest_;
  int axis_;
  std::int64_t length_;
  std::int64_t chunks_;
  // For each reduction of the first pass, by its node.
  std::map<int, View> partials_;
};

}  // namespace

void add_in_chunks(CommandBuilder& out, Command command, const Chunking& chunking) {
  while (std::get<LoopNest>(command.operation).axis) {
    const auto length = chunking.length_for(std::get<LoopNest>(command.operation));
    if (!length) break;
    std::optional<LoopNest> rest = Splitter(out, command, chunking, *length).run();
    if (!rest) return;
    command.operation = *std::move(rest);
    command.flops = 0;
  }
  out.add(std::move(command));
}

}  // namespace gradatim::lowering
