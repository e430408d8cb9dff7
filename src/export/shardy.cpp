#include "export/shardy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

namespace gradatim::stablehlo {

Value Shardy::constrain(Writer& out, const ir::Op& mark, const Value& x) {
  const ir::Marking marking = ir::Marking::of(mark.attributes);
  if (marking.devices() == 1) return x;
  return out.add("sdy.sharding_constraint", {x}, x.type, "sharding = " + sharding(marking, ""));
}

// Where the batch and a weight both use an axis, as in FSDP, the activations must follow the batch.
// So Shardy propagates the shardings of state in a second round.
std::string Shardy::attribute(const ir::Marking& marking, bool is_state) {
  return "sdy.sharding = " + sharding(marking, is_state ? "p1" : "");
}

std::string Shardy::meshes() const {
  std::string lines;
  for (std::size_t i = 0; i < meshes_.size(); ++i)
    lines += fmt::format("  sdy.mesh @mesh{} = <[{}]>\n", i, meshes_[i]);
  return lines;
}

std::string Shardy::sharding(const ir::Marking& marking, std::string_view priority) {
  devices_ = marking.devices();
  std::vector<std::string> axes;
  for (const auto& [name, size] : marking.mesh)
    axes.push_back(fmt::format("{}={}", quote(name), size));
  const std::string mesh = fmt::to_string(fmt::join(axes, ", "));
  const auto number = std::ranges::find(meshes_, mesh) - meshes_.begin();
  if (number == std::ssize(meshes_)) meshes_.push_back(mesh);

  std::vector<std::string> dimensions;
  for (const std::vector<std::string>& names : marking.spec) {
    dimensions.push_back(fmt::format("{{{}}}{}",
                                     fmt::join(names | std::views::transform(quote), ", "),
                                     names.empty() ? "" : priority));
  }
  return fmt::format("#sdy.sharding<@mesh{}, [{}]>", number, fmt::join(dimensions, ", "));
}

}  // namespace gradatim::stablehlo
