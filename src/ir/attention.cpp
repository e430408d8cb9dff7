#include "ir/attention.h"

#include <algorithm>

namespace gradatim::ir {

Attention Attention::of(const Attributes& attributes) {
  const auto or_zero = [&](std::string_view name) {
    return attributes.find(name) != nullptr ? attributes.integer(name) : 0;
  };
  return {.causal = attributes.integer("causal") != 0,
          .window = or_zero("sliding_window"),
          .masked = attributes.integer("masked") != 0,
          .packed = or_zero("packed") != 0,
          .dropout = attributes.real("dropout"),
          .scale = attributes.real("scale"),
          .half = attributes.find("half") != nullptr ? std::optional(attributes.dtype("half"))
                                                     : std::nullopt};
}

Attributes Attention::attributes(std::string name) const {
  Attributes attributes = {{"causal", std::int64_t{causal}},
                           {"dropout", dropout},
                           {"masked", std::int64_t{masked}},
                           {"name", std::move(name)},
                           {"scale", scale}};
  if (window > 0) attributes.set("sliding_window", window);
  if (packed) attributes.set("packed", std::int64_t{1});
  if (half) attributes.set("half", *half);
  return attributes;
}

std::int64_t Attention::visible_scores(std::int64_t queries, std::int64_t keys) const {
  if (!causal) return queries * keys;
  // The last query sees `count` keys, and each earlier one sees one fewer.
  const auto triangle = [&](std::int64_t count) {
    const std::int64_t rows = std::clamp<std::int64_t>(count, 0, queries);
    return rows * count - rows * (rows - 1) / 2;
  };
  return triangle(keys) - (window > 0 ? triangle(keys - window) : 0);
}

}  // namespace gradatim::ir
