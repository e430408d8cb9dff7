#include "ir/images.h"

#include <algorithm>

namespace gradatim::ir {
namespace {

constexpr std::string_view kGradientSuffix = "_grad";

bool is_named(const Attributes& attributes, std::string_view wanted) {
  std::string_view name = attributes.text("name");
  if (name.ends_with(kGradientSuffix)) name.remove_suffix(kGradientSuffix.size());
  return name == wanted;
}

bool is_named(const Op& op, std::string_view wanted) {
  return op.kind == OpKind::composite && is_named(op.attributes, wanted);
}

}  // namespace

bool is_convolution(const Op& op) { return is_named(op, "convolution"); }

bool is_window_composite(const Op& op) {
  return is_convolution(op) || is_named(op, "max_pool") || is_named(op, "avg_pool");
}

bool is_resampling(const Op& op) { return is_named(op, "resample"); }

bool has_images(const Graph& graph) {
  return std::ranges::any_of(graph.ops(), [](const Op& op) {
    return is_window_composite(op) || is_resampling(op) ||
           (is_loop(op.kind) && has_images(op.body->graph));
  });
}

bool is_gradient(const Attributes& attributes) {
  return attributes.text("name").ends_with(kGradientSuffix);
}

bool gives_image(const Attributes& attributes) {
  return !is_gradient(attributes) || attributes.integers("wanted")[0] != 0;
}

bool is_filter(const Attributes& attributes, std::size_t operand) {
  if (is_named(attributes, "resample")) return operand == 1 || operand == 2;
  return operand == 1 && is_named(attributes, "convolution");
}

bool is_read(const Attributes& attributes, std::size_t operand) {
  if (!is_gradient(attributes) || is_named(attributes, "max_pool")) return true;
  if (!is_named(attributes, "convolution")) return operand > 0;
  return operand > 1 || attributes.integers("wanted")[1 - operand] != 0;
}

std::size_t resampled_operand(const Attributes& attributes) {
  return is_gradient(attributes) ? 3 : 0;
}

}  // namespace gradatim::ir
