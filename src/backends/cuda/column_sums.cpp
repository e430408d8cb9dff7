#include "backends/cuda/column_sums.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/codegen/tiling.h"
#include "lowering/builder.h"

namespace gradatim::cuda {
namespace {

using lowering::CommandList;
using lowering::Kernel;
using lowering::LoopNest;
using lowering::View;

// Threads take their rows one after another, so they take more than two only while so many threads
// are left to keep the card's memory busy.
constexpr std::int64_t kBusyThreads = 32 << 10;
constexpr std::int64_t kMostSummedRows = 8;

// The tensors whose rows the nest adds up, if it does nothing else with whole rows.
std::vector<int> summed_tensors(const LoopNest& nest) {
  const std::vector<Kernel::Node>& nodes = nest.kernel.nodes();
  std::vector<int> tensors;
  for (const Kernel::Node& node : nodes) {
    if (node.reduces() && (node.kind != ir::OpKind::reduce_sum || nodes[node.operands[0]].per_row))
      return {};
    if (node.per_row) continue;
    if (node.role != Kernel::Role::load || (node.dtype != DType::f32 && node.dtype != DType::f64))
      return {};
    tensors.push_back(node.tensor);
  }
  const auto is_of_row = [&](const Kernel::Store& store) { return nodes[store.node].per_row; };
  return std::ranges::all_of(nest.kernel.stores(), is_of_row) ? tensors : std::vector<int>();
}

class ColumnSums {
 public:
  explicit ColumnSums(CommandList& list) : list_(list), out_(list), users_(list.buffers.size()) {
    for (int position = 0; position < std::ssize(list.commands); ++position) {
      for (const View& view : list.commands[position].reads())
        users_[view.address.buffer].push_back(position);
      for (const View& view : list.commands[position].writes())
        users_[view.address.buffer].push_back(position);
    }
  }

  void start_early(int position) {
    auto* sums = std::get_if<LoopNest>(&list_.commands[position].operation);
    if (sums == nullptr || !sums->axis || numel(sums->shape) == 0) return;
    const std::vector<int> tensors = summed_tensors(*sums);
    if (tensors.empty()) return;
    LoopNest* rows = only_maker(sums->tensors[tensors[0]], position);
    if (rows == nullptr || rows->shape != sums->shape || !rows->axis || rows->axis <= sums->axis ||
        std::ranges::any_of(rows->kernel.stores(), &Kernel::Store::sums_rows)) {
      return;
    }
    std::vector<std::size_t> stores;
    for (const int tensor : tensors) {
      const View& terms = sums->tensors[tensor];
      const auto store = std::ranges::find_if(rows->kernel.stores(), [&](const Kernel::Store& s) {
        return rows->tensors[s.tensor].coincides_with(terms) &&
               !rows->kernel.nodes()[s.node].per_row;
      });
      if (only_maker(terms, position) != rows || store == rows->kernel.stores().end()) return;
      stores.push_back(store - rows->kernel.stores().begin());
    }

    const int axis = *sums->axis;
    const std::int64_t length = rows_per_thread(*rows, axis);
    if (length == 1) return;
    const std::int64_t count = rows->shape[axis] / length;
    Shape fewer = sums->shape;
    fewer[axis] = count;
    LoopNest nest = in_chunks(*rows, axis, count, length);
    std::vector<View> partials;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      partials.push_back(out_.temporary({sums->tensors[tensors[i]].type.dtype, fewer}));
      nest.kernel.sum_rows_of(stores[i]);
      nest.tensors[nest.kernel.stores()[stores[i]].tensor] =
          partials[i].in_chunks(axis, 0, count, 1);
    }
    if (const Tiling tiling = choose_tiling(nest, list_); !tiling.is_by_rows || !tiling.is_unrolled)
      return;
    *rows = std::move(nest);
    sums->shape = fewer;
    for (std::size_t i = 0; i < tensors.size(); ++i) sums->tensors[tensors[i]] = partials[i];
  }

 private:
  // The nest that last used a temporary before its last use, which is at `position`.
  LoopNest* only_maker(const View& view, int position) const {
    if (!out_.is_whole_temporary(view)) return nullptr;
    const std::vector<int>& users = users_[view.address.buffer];
    if (users.size() < 2 || users.back() != position || users[users.size() - 2] == position)
      return nullptr;
    return std::get_if<LoopNest>(&list_.commands[users[users.size() - 2]].operation);
  }

  // It divides the axis, and leaves more than one partial sum.
  std::int64_t rows_per_thread(const LoopNest& rows, int axis) const {
    const Tiling tiling = choose_tiling(rows, list_);
    const std::int64_t most = std::clamp<std::int64_t>(
        tiling.groups() * tiling.threads_per_row / kBusyThreads, 2, kMostSummedRows);
    const std::int64_t length =
        std::gcd(static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(most))),
                 rows.shape[axis]);
    return length == rows.shape[axis] ? std::max<std::int64_t>(length / 2, 1) : length;
  }

  static LoopNest in_chunks(LoopNest nest, int axis, std::int64_t count, std::int64_t length) {
    nest.shape[axis] = length;
    nest.shape.insert(nest.shape.begin() + axis, count);
    ++*nest.axis;
    for (View& view : nest.tensors) view = view.in_chunks(axis, 0, count, length);
    return nest;
  }

  CommandList& list_;
  lowering::CommandBuilder out_;
  // For each of the first buffers, the commands that use it, once for each use.
  std::vector<std::vector<int>> users_;
};

}  // namespace

void start_column_sums_in_rows(CommandList& list) {
  ColumnSums sums(list);
  for (int position = 0; position < std::ssize(list.commands); ++position)
    sums.start_early(position);
}

}  // namespace gradatim::cuda
