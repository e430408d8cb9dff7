// einsum, as a chain of contractions of two terms.
#include <gradatim/ops.h>

#include <algorithm>
#include <map>

#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr std::string_view kEllipsis = "...";

bool has(std::string_view labels, char label) { return labels.find(label) != std::string::npos; }

// A letter for each axis of each operand, and of the result.
struct Labels {
  std::vector<std::string> operands;
  std::string result;
};

class SpecReader {
 public:
  SpecReader(std::string_view spec, const std::vector<Tensor>& operands)
      : spec_(spec), operands_(operands) {
    for (const char letter : kLetters) {
      if (!has(spec, letter)) spare_ += letter;
    }
  }

  Labels read() {
    std::string text(spec_);
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    const std::string inputs = text.substr(0, arrow);
    if (std::cmp_not_equal(std::ranges::count(inputs, ',') + 1, operands_.size())) {
      reject("{:?} has {} terms, but there are {} operands", spec_,
             std::ranges::count(inputs, ',') + 1, operands_.size());
    }
    Labels labels;
    std::size_t start = 0;
    for (const Tensor& operand : operands_) {
      const std::size_t comma = inputs.find(',', start);
      labels.operands.push_back(operand_labels(inputs.substr(start, comma - start), operand));
      start = comma + 1;
    }
    labels.result = arrow == std::string::npos ? implied_labels(inputs)
                                               : result_labels(text.substr(arrow + 2), inputs);
    return labels;
  }

 private:
  // The letters of `term`, with the last `count` spare ones for its ellipsis.
  std::string expanded(std::string term, std::size_t count) const {
    if (count > spare_.size()) reject("{:?} needs more than {} labels", spec_, kLetters.size());
    if (const std::size_t at = term.find(kEllipsis); at != std::string::npos) {
      term.replace(at, kEllipsis.size(), spare_.substr(spare_.size() - count));
    }
    if (term.find_first_not_of(kLetters) != std::string::npos) {
      reject("{:?} is not valid: a term holds letters and at most one '...'", spec_);
    }
    return term;
  }

  std::string operand_labels(const std::string& term, const Tensor& operand) {
    const auto named = std::ssize(expanded(term, 0));
    const auto count = static_cast<std::size_t>(std::max<std::int64_t>(operand.rank() - named, 0));
    std::string labels = expanded(term, count);
    if (std::ssize(labels) != operand.rank()) {
      reject("in {:?}, the term {:?} does not have a letter for each axis of {}", spec_, term,
             describe(operand));
    }
    ellipsis_ = std::max(ellipsis_, count);
    return labels;
  }

  // The broadcast axes, and then in order the letters that occur once.
  std::string implied_labels(const std::string& inputs) const {
    std::string labels = expanded(std::string(kEllipsis), ellipsis_);
    for (const char letter : kLetters) {
      if (std::ranges::count(inputs, letter) == 1) labels += letter;
    }
    return labels;
  }

  std::string result_labels(const std::string& term, const std::string& inputs) const {
    for (const char label : expanded(term, 0)) {
      if (!has(inputs, label) || std::ranges::count(term, label) > 1) {
        reject("in {:?}, '{}' must occur in an operand, and once in the result", spec_, label);
      }
    }
    return expanded(term, ellipsis_);
  }

  std::string_view spec_;
  const std::vector<Tensor>& operands_;
  std::string spare_;
  std::size_t ellipsis_ = 0;
};

struct Term {
  Tensor x;
  std::string labels;
};

using LabelExtents = std::map<char, std::int64_t>;

Shape shape_of(std::string_view labels, const LabelExtents& extents) {
  Shape shape;
  for (const char label : labels) shape.push_back(extents.at(label));
  return shape;
}

LabelExtents extents_of(std::string_view spec, const std::vector<Term>& terms) {
  LabelExtents extents;
  for (const auto& [x, labels] : terms) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const std::int64_t extent = x.size(axis);
      std::int64_t& known = extents.try_emplace(labels[axis], extent).first->second;
      if (known == 1) known = extent;
      const bool fits_itself = extent == x.size(static_cast<int>(labels.find(labels[axis])));
      if (!fits_itself || (extent != known && extent != 1)) {
        reject("in {:?}, axis {} of {} does not match the other axes with its label", spec, axis,
               describe(x));
      }
    }
  }
  return extents;
}

// With its axes in the order of `labels`, and one of extent 1 for each label that it lacks.
Tensor arranged(const Term& term, std::string_view labels) {
  std::vector<int> order;
  Shape shape;
  for (const char label : labels) {
    const bool present = has(term.labels, label);
    if (present) order.push_back(static_cast<int>(term.labels.find(label)));
    shape.push_back(present ? term.x.size(order.back()) : 1);
  }
  return reshaped(std::ranges::is_sorted(order) ? term.x : permute(term.x, order), shape);
}

// A label that occurs twice takes the diagonal: every (n + 1)th element of its two axes.
Term without_repeats(Term term) {
  for (int second = 1; second < term.x.rank(); ++second) {
    const char label = term.labels[second];
    const auto first = static_cast<int>(term.labels.find(label));
    if (first == second) continue;
    std::vector<int> order;
    std::string others;
    for (int axis = 0; axis < term.x.rank(); ++axis) {
      if (axis == first || axis == second) continue;
      order.push_back(axis);
      others += term.labels[axis];
    }
    order.insert(order.end(), {first, second});
    const Tensor moved = permute(term.x, order);
    const std::int64_t n = moved.size(-1);
    const Tensor flat = reshaped(moved, joined(leading(moved.shape(), 2), {n * n}));
    return without_repeats({strided(flat, flat.rank() - 1, 0, n, n + 1), others + label});
  }
  return term;
}

// Sums over the labels that are not in `needed`.
Term keeping(const Term& term, std::string_view needed) {
  std::string kept;
  ir::Integers axes;
  Shape shape;
  for (int axis = 0; axis < term.x.rank(); ++axis) {
    if (has(needed, term.labels[axis])) {
      kept += term.labels[axis];
      shape.push_back(term.x.size(axis));
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) return term;
  return {reshaped(record(ir::OpKind::reduce_sum, {term.x}, {{"axes", axes}}), shape), kept};
}

// The labels of a product that are needed: those of both terms first, as batch axes.
std::string product_labels(const Term& a, const Term& b, std::string_view needed) {
  std::string labels;
  for (const bool shared : {true, false}) {
    for (const char label : a.labels + b.labels) {
      const bool in_both = has(a.labels, label) && has(b.labels, label);
      if (in_both == shared && has(needed, label) && !has(labels, label)) labels += label;
    }
  }
  return labels;
}

Term multiply(Term a, Term b, const std::string& needed) {
  a = keeping(a, b.labels + needed);
  b = keeping(b, a.labels + needed);
  const std::string labels = product_labels(a, b, needed);
  if (std::ranges::all_of(a.labels, [&](char label) { return has(labels, label); })) {
    return {arranged(a, labels) * arranged(b, labels), labels};
  }
  return {contract(a.x, b.x, a.labels + "," + b.labels + "->" + labels), labels};
}

// Each time, the two terms whose product is smallest.
Term multiply_all(std::vector<Term> terms, const std::string& result, const LabelExtents& extents) {
  const auto needed_after = [&](std::size_t i, std::size_t j) {
    std::string needed = result;
    for (std::size_t k = 0; k < terms.size(); ++k)
      needed += k == i || k == j ? "" : terms[k].labels;
    return needed;
  };
  const auto size_of_product = [&](std::size_t i, std::size_t j) {
    double size = 1;
    for (const char label : product_labels(terms[i], terms[j], needed_after(i, j))) {
      size *= static_cast<double>(extents.at(label));
    }
    return size;
  };
  while (terms.size() > 1) {
    std::pair<std::size_t, std::size_t> best = {0, 1};
    for (std::size_t j = 2; j < terms.size(); ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        if (size_of_product(i, j) < size_of_product(best.first, best.second)) best = {i, j};
      }
    }
    const auto [i, j] = best;
    terms[i] = multiply(terms[i], terms[j], needed_after(i, j));
    terms.erase(terms.begin() + static_cast<std::ptrdiff_t>(j));
  }
  return keeping(terms[0], result);
}

}  // namespace

Tensor einsum(std::string_view spec, const std::vector<Tensor>& operands, Site site) {
  const Call call("einsum", site);
  const Labels labels = SpecReader(spec, operands).read();
  DType dtype = operands[0].dtype();
  for (const Tensor& x : operands) dtype = promote(dtype, x.dtype());
  if (dtype == DType::boolean) reject("the operands are bool; convert them to numbers");

  std::vector<Term> terms;
  for (const Tensor& x : operands) {
    terms.push_back({converted(x, compute_dtype(dtype)), labels.operands[terms.size()]});
  }
  const LabelExtents extents = extents_of(spec, terms);
  for (Term& term : terms) {
    term = without_repeats(term);
    term.x = expanded(term.x, shape_of(term.labels, extents));
  }
  const Tensor result = arranged(multiply_all(terms, labels.result, extents), labels.result);
  return distinct(converted(result, dtype), operands[0]);
}

}  // namespace gradatim
