#include "ir/marking.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <ranges>
#include <set>

#include "base/error.h"

namespace gradatim::ir {
namespace {

constexpr std::int64_t kMaxDevices = 1 << 20;
constexpr std::string_view kNotSplit = "_";

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator))
    parts.emplace_back(part.begin(), part.end());
  return parts;
}

bool is_name(std::string_view name) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto may_follow = [&](char c) {
    return is_letter(c) || (c >= '0' && c <= '9') || c == '_';
  };
  return !name.empty() && is_letter(name[0]) && std::ranges::all_of(name, may_follow);
}

void check_mesh(const std::vector<Marking::Axis>& mesh) {
  if (mesh.empty()) fail("the mesh has no axes; give it at least one");
  std::set<std::string_view> names;
  std::int64_t devices = 1;
  for (const auto& [name, size] : mesh) {
    if (!is_name(name)) {
      fail("the mesh axis {:?} must be named by a letter, and then letters, digits or '_'", name);
    }
    if (!names.insert(name).second) fail("the mesh has two axes named {:?}; rename one", name);
    if (size < 1 || size > kMaxDevices / devices) {
      fail("the mesh axis {:?} has the size {}, but a mesh has from 1 to {} devices", name, size,
           kMaxDevices);
    }
    devices *= size;
  }
}

}  // namespace

Marking Marking::of(const Attributes& attributes) {
  Marking marking;
  for (const std::string& axis : split(attributes.text("mesh"), ',')) {
    const std::size_t colon = std::min(axis.find(':'), axis.size());
    const char* end = axis.data() + axis.size();
    std::int64_t size = 0;
    if (colon == axis.size() || std::from_chars(&axis[colon + 1], end, size).ptr != end)
      fail("the mesh axis {:?} must be a name, a colon and a size, as in data:2", axis);
    marking.mesh.push_back({axis.substr(0, colon), size});
  }
  for (const std::string& axes : split(attributes.text("spec"), ','))
    marking.spec.push_back(axes == kNotSplit ? std::vector<std::string>() : split(axes, '+'));
  return marking;
}

Attributes Marking::attributes() const {
  std::vector<std::string> axes;
  for (const auto& [name, size] : mesh) axes.push_back(fmt::format("{}:{}", name, size));
  std::vector<std::string> dimensions;
  for (const std::vector<std::string>& names : spec)
    dimensions.emplace_back(names.empty() ? kNotSplit : fmt::to_string(fmt::join(names, "+")));
  return {{"mesh", fmt::to_string(fmt::join(axes, ","))},
          {"spec", fmt::to_string(fmt::join(dimensions, ","))}};
}

void Marking::check(const Shape& shape) const {
  check_mesh(mesh);
  if (spec.size() != shape.size()) {
    fail("the spec {} has {} entries, but the shape {} has {} dimensions; give one for each", spec,
         spec.size(), gradatim::to_string(shape), shape.size());
  }
  std::set<std::string_view> used;
  for (std::size_t dimension = 0; dimension < spec.size(); ++dimension) {
    const auto refuse = [&](const auto& axes, std::string_view fault) {
      fail("cannot split dimension {} of {} over {}: {}", dimension, gradatim::to_string(shape),
           axes, fault);
    };
    for (const std::string& name : spec[dimension]) {
      const std::string quoted = fmt::format("{:?}", name);
      if (std::ranges::count(mesh, name, &Axis::name) == 0)
        refuse(quoted, fmt::format("use one of the mesh's axes, {}",
                                   std::views::transform(mesh, &Axis::name)));
      if (!used.insert(name).second) refuse(quoted, "a spec may use each mesh axis only once");
    }
    if (shape[dimension] % ways(dimension) != 0) {
      refuse(spec[dimension], fmt::format("{} is no multiple of {}; pad it, or split another",
                                          shape[dimension], ways(dimension)));
    }
  }
}

std::int64_t Marking::devices() const {
  std::int64_t count = 1;
  for (const Axis& axis : mesh) count *= axis.size;
  return count;
}

std::int64_t Marking::ways(std::size_t dimension) const {
  std::int64_t count = 1;
  for (const std::string& name : spec[dimension])
    count *= std::ranges::find(mesh, name, &Axis::name)->size;
  return count;
}

}  // namespace gradatim::ir
