#include "ir/contraction.h"

#include <algorithm>

#include "base/error.h"

namespace gradatim::ir {

Contraction Contraction::parse(std::string_view spec) {
  const std::size_t comma = spec.find(',');
  const std::size_t arrow = spec.find("->");
  if (arrow == std::string_view::npos || comma > arrow) {
    fail("spec '{}' is not of the form 'mk,kn->mn'", spec);
  }
  Contraction terms{.a = std::string(spec.substr(0, comma)),
                    .b = std::string(spec.substr(comma + 1, arrow - comma - 1)),
                    .out = std::string(spec.substr(arrow + 2))};
  for (const std::string* term : {&terms.a, &terms.b, &terms.out}) {
    for (const char label : *term) {
      const bool letter = (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z');
      if (!letter || std::ranges::count(*term, label) > 1 || std::ranges::count(spec, label) < 2) {
        fail("in spec '{}', '{}' must be a letter that occurs once in each of two or three terms",
             spec, label);
      }
    }
  }
  return terms;
}

char Contraction::unused_letter() const {
  constexpr std::string_view kLetters = "tabcdefghijklmnopqrsuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return kLetters[kLetters.find_first_not_of(spec())];
}

double multiply_adds(const Graph& graph, const Op& op) {
  const Contraction terms = Contraction::parse(op.attributes.text("spec"));
  const Type& a = graph.type(op.operands[0]);
  auto count = static_cast<double>(graph.type(op.result()).numel());
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (terms.out.find(terms.a[axis]) == std::string::npos)
      count *= static_cast<double>(a.shape[axis]);
  }
  return count;
}

}  // namespace gradatim::ir
