#include "trainer/xla/mesh_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <ranges>
#include <set>

#include "base/error.h"
#include "tensor/trace.h"

namespace gradatim::trainer {
namespace {

constexpr std::int64_t kMaxDevices = 1 << 20;

// 1 for an axis that the mesh lacks.
std::int64_t ways(const Mesh& mesh, std::string_view axis) {
  const auto found = std::ranges::find(mesh.axes, axis, &MeshAxis::name);
  return found == mesh.axes.end() ? 1 : found->size;
}

// As in Megatron: the layers that read a block's input split their outputs, and the layer that ends
// it splits its inputs, so the block needs one sum over the axis. Embeddings split their rows.
std::optional<std::size_t> tensor_dimension(const std::string& path, const Shape& shape) {
  if (shape.size() != 2) return std::nullopt;
  const auto is_in = [&](const std::string& layer) {
    return ("." + path).find("." + layer + ".") != std::string::npos;
  };
  const bool splits_inputs = is_in("o_proj") || is_in("down_proj") || is_in("c_proj");
  // An adapter's rank is too small to split.
  if (is_in("lora_A")) return splits_inputs ? std::optional<std::size_t>(1) : std::nullopt;
  if (is_in("lora_B")) return splits_inputs ? std::nullopt : std::optional<std::size_t>(0);
  // GPT-2's weights are [in, out].
  const bool is_transposed = is_in("c_attn") || is_in("c_fc") || is_in("c_proj");
  return splits_inputs != is_transposed ? 1 : 0;
}

ShardingSpec spec_for(const std::string& path, const Shape& shape, const Mesh& mesh) {
  ShardingSpec spec;
  spec.dimensions.resize(shape.size());
  Shape part = shape;
  const auto split = [&](std::size_t dimension, const char* axis) {
    if (ways(mesh, axis) == 1 || part[dimension] % ways(mesh, axis) != 0) return false;
    part[dimension] /= ways(mesh, axis);
    spec.dimensions[dimension].axes.emplace_back(axis);
    return true;
  };
  const std::optional<std::size_t> taken = tensor_dimension(path, shape);
  if (taken) split(*taken, "tensor");
  for (std::size_t dimension = 0; dimension < shape.size(); ++dimension) {
    if (dimension != taken && split(dimension, "fsdp")) return spec;
  }
  if (taken) split(*taken, "fsdp");
  return spec;
}

}  // namespace

Mesh parse_mesh(std::string_view text) {
  const auto refuse = [&](const std::string& fault) {
    fail("cannot read the mesh {:?}: {}; write it as in data:2,fsdp:2,tensor:2", text, fault);
  };
  Mesh mesh;
  std::int64_t devices = 1;
  for (const auto range : std::views::split(text, ',')) {
    const std::string_view axis(range.begin(), range.end());
    const std::size_t colon = axis.find(':');
    if (colon == std::string_view::npos) refuse(fmt::format("the axis {:?} has no size", axis));
    const std::string name(axis.substr(0, colon));
    if (name != "data" && name != "fsdp" && name != "tensor")
      refuse(fmt::format("the axis {:?} is none of data, fsdp and tensor", name));
    if (std::ranges::count(mesh.axes, name, &MeshAxis::name) > 0)
      refuse(fmt::format("it has the axis {} twice", name));

    const std::string digits(axis.substr(colon + 1));
    const char* end = digits.data() + digits.size();
    std::int64_t size = 0;
    if (std::from_chars(digits.data(), end, size).ptr != end || size < 1)
      refuse(fmt::format("the size of {} is {:?}, which is no count of devices", name, digits));
    if (size > kMaxDevices / devices) refuse(fmt::format("it has over {} devices", kMaxDevices));
    devices *= size;
    mesh.axes.push_back({name, size});
  }
  if (mesh.axes.empty()) refuse("it has no axis");
  return mesh;
}

std::int64_t batch_ways(const Mesh& mesh) { return ways(mesh, "data") * ways(mesh, "fsdp"); }

Tensor mark_batch(const Tensor& rows, const Mesh& mesh) {
  if (mesh.axes.empty() || !rows.defined() || rows.rank() == 0) return rows;
  SplitOver first;
  for (const char* axis : {"data", "fsdp"}) {
    if (ways(mesh, axis) > 1) first.axes.emplace_back(axis);
  }
  return mark_sharding(rows, mesh, {first});
}

void mark_parameters(nn::ModuleBase& model, const Mesh& mesh) {
  if (mesh.axes.empty()) return;
  detail::Trace* trace = detail::Trace::current();
  if (trace == nullptr) fail("mark_parameters works only inside a step");
  std::set<std::uint64_t> marked;
  for (const auto& [path, parameter] : model.named_parameters()) {
    if (!parameter->defined() || !marked.insert(parameter->id()).second) continue;
    // No op reads the mark, so the graph is told to keep it. Assigning it instead would make every
    // entry point write every parameter, frozen ones too.
    trace->add_effect(mark_sharding(*parameter, mesh, spec_for(path, parameter->shape(), mesh)));
  }
}

}  // namespace gradatim::trainer
