#include "tensor/factorizations.h"

#include <gradatim/ops.h>

#include "tensor/composite.h"
#include "tensor/matrices.h"
#include "tensor/primitives.h"

namespace gradatim::linalg {
namespace {

using namespace detail;
using Tensors = std::vector<Tensor>;

Tensors composite(std::string name, Tensors operands, const BodyFunction& body,
                  ir::Attributes attributes = {}) {
  attributes.set("name", std::move(name));
  attributes.set("full_precision", std::int64_t{1});
  return record_composite(std::move(operands), std::move(attributes), body);
}

// Records a composite whose operands are `system`, a matrix and then any parts of its
// factorization, and `b`. They get the same leading axes. If the matrix is a single one, all the
// right-hand sides become columns of one, so that neither it nor its gradient is repeated.
Tensor solver(std::string name, Tensors system, const Tensor& b, const BodyFunction& body,
              const ir::Attributes& attributes = {}) {
  const Shape own = leading(system[0].shape(), 2);
  const std::optional<Shape> batch = broadcast_shapes(own, leading(b.shape(), 2));
  if (!batch)
    reject("the leading axes of {} and {} do not broadcast", describe(system[0]), describe(b));
  const bool is_shared = numel(own) == 1 && numel(*batch) > 1;
  for (Tensor& x : system) {
    const Shape rest(x.shape().begin() + std::ssize(own), x.shape().end());
    x = is_shared ? reshaped(x, rest) : expanded(x, joined(*batch, rest));
  }
  const std::int64_t n = b.size(kRows);
  const std::int64_t columns = b.size(kColumns);
  system.push_back(is_shared ? transpose(reshaped(transpose(b), {numel(*batch) * columns, n}))
                             : expanded(b, joined(*batch, {n, columns})));
  const Tensor x = composite(std::move(name), std::move(system), body, attributes)[0];
  return is_shared ? transpose(reshaped(transpose(x), joined(*batch, {columns, n}))) : x;
}

using Substitute = Tensor (*)(const Tensor&, const Tensor&, const TriangularOptions&);

Tensor solve_by_parts(Substitute substitute, const Tensor& packed, const Tensor& places,
                      const Tensor& b, bool transposed) {
  if (!transposed) {
    const Tensor y = substitute(packed, move_rows(b, places), {.unit_diagonal = true});
    return substitute(packed, y, {.upper = true});
  }
  const Tensor flipped = transpose(packed);
  const Tensor y = substitute(flipped, b, {});
  return move_rows(substitute(flipped, y, {.upper = true, .unit_diagonal = true}), places, true);
}

Tensor eliminate(const Factored& a, const Tensor& b, bool transposed) {
  return solve_by_parts(elimination::solve_triangular, a.lu.packed, a.lu.places, b, transposed);
}

Tensors operands_of(const Factored& a) { return {a.matrix, a.lu.packed, a.lu.pivots, a.lu.places}; }

// Its product is the determinant, since each swap changes the sign.
Tensor signed_diagonal(const Lu& lu) {
  const Tensor diagonal = diagonal_of(lu.packed);
  return where(lu.pivots == arange(lu.pivots.size(-1)), diagonal, -diagonal);
}

}  // namespace

Tensor multiply(const Tensor& a, const Tensor& b) {
  return composite("multiply", {a, b},
                   [](const Tensors& x) { return Tensors{matmul(x[0], x[1])}; })[0];
}

Tensor substitute(const Tensor& a, const Tensor& b, const TriangularOptions& options) {
  const auto body = [&](const Tensors& x) {
    return Tensors{elimination::solve_triangular(x[0], x[1], options)};
  };
  return solver("solve_triangular", {a}, b, body,
                {{"unit_diagonal", std::int64_t{options.unit_diagonal}},
                 {"upper", std::int64_t{options.upper}}});
}

Tensor factor_cholesky(const Tensor& a) {
  return composite("cholesky", {a},
                   [](const Tensors& x) { return Tensors{elimination::cholesky(x[0])}; })[0];
}

Tensor solve_with_cholesky(const Tensor& factor, const Tensor& b) {
  return solver("cholesky_solve", {factor}, b, [](const Tensors& x) {
    const Tensor y = elimination::solve_triangular(x[0], x[1], {});
    return Tensors{elimination::solve_triangular(transpose(x[0]), y, {.upper = true})};
  });
}

Lu factor_lu(const Tensor& a) {
  const Tensors results = composite("lu", {a}, [](const Tensors& x) {
    const Lu lu = elimination::lu(x[0]);
    return Tensors{lu.packed, lu.pivots, lu.places};
  });
  return {results[0], results[1], results[2]};
}

Tensor places_from_pivots(const Tensor& pivots, std::int64_t rows) {
  const auto body = [&](const Tensors& x) {
    return Tensors{elimination::places_after(x[0], rows)};
  };
  return composite("places_from_pivots", {pivots}, body, {{"rows", rows}})[0];
}

Tensor substitute_lu(const Tensor& packed, const Tensor& places, const Tensor& b, bool transposed) {
  const Shape batch = broadcast_shapes(leading(packed.shape(), 2), leading(b.shape(), 2)).value();
  return solve_by_parts(substitute, packed, expanded(places, joined(batch, {b.size(kRows)})),
                        expanded(b, joined(batch, {b.size(kRows), b.size(kColumns)})), transposed);
}

Factored Factored::of(const Tensor& a) {
  Lu lu = factor_lu(a);
  lu.packed = record(ir::OpKind::stop_gradient, {lu.packed});
  return {a, lu};
}

Factored Factored::from(const Tensors& operands) {
  return {operands[0], {operands[1], operands[2], operands[3]}};
}

Tensor Factored::solve(const Tensor& b, bool transposed) const {
  const auto body = [&](const Tensors& x) {
    return Tensors{eliminate(from(x), x.back(), transposed)};
  };
  return solver("solve", operands_of(*this), b, body, {{"transposed", std::int64_t{transposed}}});
}

Tensor Factored::inverse() const {
  return composite("inv", operands_of(*this), [](const Tensors& x) {
    return Tensors{eliminate(from(x), identity_like(x[0]), /*transposed=*/false)};
  })[0];
}

Tensor Factored::determinant() const {
  return composite("det", operands_of(*this), [](const Tensors& x) {
    return Tensors{elimination::product_of(signed_diagonal(from(x).lu))};
  })[0];
}

SignedLog Factored::log_determinant() const {
  const Tensors results = composite("slogdet", operands_of(*this), [](const Tensors& x) {
    const Tensor diagonal = signed_diagonal(from(x).lu);
    return Tensors{elimination::product_of(sign(diagonal)), sum(log(abs(diagonal)), -1)};
  });
  return {results[0], results[1]};
}

}  // namespace gradatim::linalg
