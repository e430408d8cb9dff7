#include "backends/cpu/legalize.h"

#include "backends/cpu/fold_rounding.h"
#include "backends/cpu/large_products.h"
#include "backends/cpu/load.h"

namespace gradatim::cpu {
namespace {

void legalize_commands(lowering::CommandList& list, const Setting& setting) {
  using namespace lowering;
  rewrite(list, [&](CommandBuilder& out, Command command) {
    if (std::holds_alternative<LoopNest>(command.operation))
      return legalize_loop_nest(out, std::move(command), setting);
    if (std::holds_alternative<Matmul>(command.operation))
      return legalize_matmul(out, std::move(command), setting);
    if (std::holds_alternative<Attention>(command.operation))
      return legalize_attention(out, std::move(command), setting);
    if (std::holds_alternative<Convolution>(command.operation))
      return legalize_convolution(out, std::move(command), setting);
    if (std::holds_alternative<ScatterAdd>(command.operation))
      return legalize_scatter_add(out, std::move(command), setting);
    if (std::holds_alternative<Cumsum>(command.operation))
      return legalize_cumsum(out, std::move(command), setting);
    if (std::holds_alternative<Sort>(command.operation))
      return legalize_sort(out, std::move(command), setting);
    if (const auto* repeat = std::get_if<Repeat>(&command.operation))
      legalize_commands(*repeat->body, setting.inside(*repeat));
    out.add(std::move(command));
  });
  if (!setting.is_native) fold_rounding(list);
}

}  // namespace

void legalize(lowering::CommandList& list, const Setting& setting) {
  legalize_commands(list, setting);
  plan_large_products(list, setting);
}

}  // namespace gradatim::cpu
