// How a tensor is laid out over a mesh of devices.
//
//   const Mesh mesh = {{"data", 2}, {"fsdp", 2}, {"tensor", 4}};
//   x = mark_sharding(x, mesh, {{"data", "fsdp"}, none, "tensor"});
#pragma once

#include <gradatim/tensor.h>

#include <optional>

namespace gradatim {

struct MeshAxis {
  // A letter, and then letters, digits and underscores.
  std::string name;
  std::int64_t size = 1;

  void fields(auto& visit) {
    visit("name", name);
    visit("size", size);
  }
};

// Devices in a grid with named axes. The last axis joins neighbouring devices.
struct Mesh {
  Mesh() = default;
  Mesh(std::initializer_list<MeshAxis> axes) : axes(axes) {}

  std::vector<MeshAxis> axes;

  void fields(auto& visit) { visit("axes", axes); }
};

// In a spec, a dimension that is not split.
inline constexpr std::nullopt_t none = std::nullopt;

// The mesh axes that one dimension is split over, outermost first.
struct SplitOver {
  SplitOver(std::nullopt_t /*none*/ = none) {}
  SplitOver(const char* axis) : axes{axis} {}
  SplitOver(std::string axis) : axes{std::move(axis)} {}
  SplitOver(std::initializer_list<std::string> axes) : axes(axes) {}

  std::vector<std::string> axes;

  void fields(auto& visit) { visit("axes", axes); }
};

// An entry for each dimension of a tensor. Dimensions past its end are not split.
struct ShardingSpec {
  ShardingSpec() = default;
  ShardingSpec(std::initializer_list<SplitOver> dimensions) : dimensions(dimensions) {}

  std::vector<SplitOver> dimensions;

  void fields(auto& visit) { visit("dimensions", dimensions); }
};

// The value of `x`, to be split over the mesh as `spec` says, and its gradient likewise. The mesh
// axes of a dimension must divide it. On one device this changes nothing.
Tensor mark_sharding(const Input& x, const Mesh& mesh, const ShardingSpec& spec);

}  // namespace gradatim
