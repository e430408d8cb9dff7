#include "backends/cuda/legalize.h"

#include <algorithm>

#include "backends/cuda/batches.h"
#include "backends/cuda/column_sums.h"
#include "backends/cuda/fold_copies.h"
#include "backends/cuda/on_chip.h"

namespace gradatim::cuda {
namespace {

using namespace lowering;

bool is_empty(const View& view) { return view.type.numel() == 0; }

// No kernel can be launched with no threads.
bool has_nothing_to_do(const Command& command) {
  if (const auto* scatter = std::get_if<ScatterAdd>(&command.operation))
    return is_empty(scatter->indices);
  const std::vector<View> writes = command.writes();
  return !writes.empty() && !std::holds_alternative<Repeat>(command.operation) &&
         std::ranges::all_of(writes, is_empty);
}

void legalize_list(CommandList& list, bool may_fail, bool is_on_chip) {
  if (!is_on_chip) start_column_sums_in_rows(list);
  rewrite(list, [&](CommandBuilder& out, Command command) {
    const Legalizer legalizer{out, may_fail, is_on_chip};
    const Command::Operation& operation = command.operation;
    if (has_nothing_to_do(command)) return;
    if (std::holds_alternative<LoopNest>(operation))
      return legalize_loop_nest(legalizer, std::move(command));
    if (std::holds_alternative<Matmul>(operation))
      return legalize_matmul(legalizer, std::move(command));
    if (std::holds_alternative<Attention>(operation))
      return legalize_attention(legalizer, std::move(command));
    if (std::holds_alternative<Convolution>(operation))
      return legalize_convolution(legalizer, std::move(command));
    if (std::holds_alternative<ScatterAdd>(operation))
      return legalize_scatter_add(legalizer, std::move(command));
    if (std::holds_alternative<Sort>(operation))
      return legalize_sort(legalizer, std::move(command));
    if (auto* repeat = std::get_if<Repeat>(&command.operation)) {
      // On chip that waits until the products are nests too.
      if (!is_on_chip && !repeat->is_native) fold_copies(*repeat->body);
      legalize_list(*repeat->body, may_fail, is_on_chip || repeat->is_native);
      if (repeat->is_native && !is_on_chip) use_shared_memory(*repeat);
    }
    out.add(std::move(command));
  });
  is_on_chip ? fold_copies(list) : batch_loop_nests(list);
}

}  // namespace

void legalize(CommandList& list) { legalize_list(list, list.may_fail(), /*is_on_chip=*/false); }

}  // namespace gradatim::cuda
