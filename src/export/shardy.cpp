#include "export/shardy.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace gradatim::stablehlo {

Value Shardy::constrain(Writer& out, const ir::Op& mark, const Value& x) {
  const ir::Marking marking = ir::Marking::of(mark.attributes);
  if (marking.devices() == 1) return x;
  if (devices_ > 1 && marking.devices() != devices_) {
    fail(
        "mark_sharding: the mesh ({}) has {} devices, but an earlier one has {}; a step's meshes "
        "must all have the same devices\n  {}",
        mark.attributes.text("mesh"), marking.devices(), devices_, describe(mark.origin));
  }
  devices_ = marking.devices();

  std::vector<std::string> axes;
  for (const auto& [name, size] : marking.mesh)
    axes.push_back(fmt::format("{}={}", quote(name), size));
  const std::string mesh = fmt::to_string(fmt::join(axes, ", "));
  const auto number = std::ranges::find(meshes_, mesh) - meshes_.begin();
  if (number == std::ssize(meshes_)) meshes_.push_back(mesh);

  std::vector<std::string> dimensions;
  for (const std::vector<std::string>& names : marking.spec)
    dimensions.push_back(
        fmt::format("{{{}}}", fmt::join(names | std::views::transform(quote), ", ")));
  const std::string sharding =
      fmt::format("#sdy.sharding<@mesh{}, [{}]>", number, fmt::join(dimensions, ", "));
  marks_.emplace(x.name, sharding);
  return out.add("sdy.sharding_constraint", {x}, x.type, "sharding = " + sharding);
}

void Shardy::tie(Writer& out, const Value& before, const Value& after) {
  if (devices_ == 1 || before.type.rank() == 0) return;
  const std::string group = fmt::format("group_id = {} : i64", groups_++);
  for (const Value& value : {before, after}) out.add({"sdy.sharding_group", {value}, {}, group});
}

std::optional<std::string> Shardy::mark_on(const Value& argument) const {
  const auto found = marks_.find(argument.name);
  return found == marks_.end() ? std::nullopt : std::optional("sdy.sharding = " + found->second);
}

std::string Shardy::module_head() const {
  if (devices_ == 1) return "{\n";
  std::string head = fmt::format(
      "attributes {{mhlo.num_partitions = {} : i32, mhlo.num_replicas = 1 : i32}} {{\n", devices_);
  for (std::size_t i = 0; i < meshes_.size(); ++i)
    head += fmt::format("  sdy.mesh @mesh{} = <[{}]>\n", i, meshes_[i]);
  return head;
}

}  // namespace gradatim::stablehlo
