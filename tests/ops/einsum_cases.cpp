#include <map>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

// Adds up one product for each setting of all the labels. The result's term comes last.
Reals sum_of_products(const std::vector<std::string>& terms, const Arrays& operands) {
  std::map<char, std::int64_t> extents;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    for (std::size_t axis = 0; axis < terms[i].size(); ++axis) {
      std::int64_t& extent = extents.try_emplace(terms[i][axis], 1).first->second;
      if (extent == 1) extent = operands[i].type.shape[axis];
    }
  }
  std::int64_t settings = 1;
  for (const auto& [label, extent] : extents) settings *= extent;
  Shape shape;
  for (const char label : terms.back()) shape.push_back(extents[label]);

  Reals result(numel(shape));
  for (std::int64_t setting = 0; setting < settings; ++setting) {
    std::array<std::int64_t, 128> at{};
    std::int64_t rest = setting;
    for (const auto& [label, extent] : extents)
      at[label] = std::exchange(rest, rest / extent) % extent;
    const auto position = [&](const std::string& term, const Shape& in) {
      std::int64_t flat = 0;
      for (std::size_t axis = 0; axis < in.size(); ++axis)
        flat = flat * in[axis] + at[term[axis]] % in[axis];
      return flat;
    };
    double product = 1;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      product *= operands[i].real(position(terms[i], operands[i].type.shape));
    }
    result[position(terms.back(), shape)] += product;
  }
  return result;
}

// `terms` spells the spec out, with a letter for every axis.
Case sums(const std::string& variant, const std::string& spec,
          const std::vector<std::string>& terms, std::vector<Signature> signatures,
          DTypes dtypes = {DType::f32}) {
  return {.name = "einsum/" + variant,
          .op = [=](const Tensors& x) { return einsum(spec, x); },
          .signatures = std::move(signatures),
          .dtypes = std::move(dtypes),
          .reference = [=](const Arrays& x) { return sum_of_products(terms, x); }};
}

}  // namespace

std::vector<Case> einsum_cases() {
  return {
      sums("product", "ij, jk -> ki", {"ij", "jk", "ki"},
           {args({{5, 19}, {19, 17}}), args({{0, 3}, {3, 2}}), args({{3, 0}, {0, 2}}),
            args({{2, 1}, {4, 3}}), args({{67, 65}, {65, 66}})},
           kNumbers),
      sums("heads", "bqhd,bkhd->bhqk", {"bqhd", "bkhd", "bhqk"},
           {args({{2, 5, 3, 7}, {2, 4, 3, 7}})}),
      sums("scattered_sums", "aibj,jcia->cb", {"aibj", "jcia", "cb"},
           {args({{2, 3, 4, 5}, {5, 3, 3, 2}})}),
      sums("implied", "ba,cB,a", {"ba", "cB", "a", "Bbc"}, {args({{2, 3}, {4, 5}, {3}})}),
      sums("ellipsis", "...ij,...jk->...ik", {"xyij", "yjk", "xyik"},
           {args({{2, 1, 3, 4}, {5, 4, 2}})}),
      sums("ellipsis_inside", "i...j,j", {"ixyj", "j", "xyi"}, {args({{2, 3, 4, 5}, {5}})}),
      sums("ellipsis_summed", "...i->i", {"xi", "i"}, {args({{3, 4}})}),
      sums("chain", "ab,cd,bc,d->a", {"ab", "cd", "bc", "d", "a"},
           {args({{2, 3}, {4, 5}, {3, 4}, {5}})}),
      sums("dot", "i,i", {"i", "i", ""}, {args({{37}, {37}})}),
      sums("outer", "i,j,->ji", {"i", "j", "", "ji"}, {args({{3}, {17}, {}})}),
      sums("lone_sums", "ij,kl->ik", {"ij", "kl", "ik"}, {args({{2, 3}, {4, 5}})}),
      sums("trace", "ii", {"ii", ""}, {args({{5, 5}}), args({{1, 1}}), args({{0, 0}})}, kNumbers),
      sums("diagonals", "ijiji,jk->ki", {"ijiji", "jk", "ki"}, {args({{2, 3, 2, 3, 2}, {3, 4}})}),
      sums("identity", "ij", {"ij", "ij"}, {args({{2, 3}})}),
  };
}

}  // namespace gradatim::ops
