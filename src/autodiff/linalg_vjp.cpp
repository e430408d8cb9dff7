// A rule that needs the forward result records it again, and the compiler merges the two. The
// formulas are those of PyTorch, also in what they give the triangle that was not read.
#include "autodiff/linalg_vjp.h"

#include <gradatim/ops.h>

#include <map>

#include "tensor/factorizations.h"
#include "tensor/matrices.h"
#include "tensor/primitives.h"

namespace gradatim::linalg {
namespace {

using Tensors = std::vector<Tensor>;

struct RuleArguments {
  const Tensors& operands;
  const ir::Attributes& attributes;
  const Tensors& cotangents;

  bool flag(std::string_view name) const { return attributes.integer(name) != 0; }
};

// The x with x aᵀ = b.
Tensor substitute_rows(const Tensor& a, const Tensor& b, const TriangularOptions& options) {
  return transpose(substitute(a, transpose(b), options));
}

Tensor as_matrices(const Tensor& scalars) { return unsqueeze(unsqueeze(scalars, -1), -1); }

Tensors solve_triangular_vjp(const RuleArguments& args) {
  const Tensor& a = args.operands[0];
  const bool upper = args.flag("upper");
  const bool unit = args.flag("unit_diagonal");
  const Tensor x = substitute(a, args.operands[1], {upper, unit});
  const Tensor d_b = substitute(transpose(a), args.cotangents[0], {!upper, unit});
  return {triangle_of(-multiply(d_b, transpose(x)), upper, /*strict=*/unit), d_b};
}

// l⁻ᵀ s l⁻¹, where s is half the symmetric matrix with the lower triangle of lᵀ d_l.
Tensors cholesky_vjp(const RuleArguments& args) {
  const Tensor upper = transpose(factor_cholesky(args.operands[0]));
  const Tensor product = multiply(upper, args.cotangents[0]);
  const Tensor s =
      0.5 * where(row_numbers(product) >= column_numbers(product), product, transpose(product));
  return {substitute_rows(upper, substitute(upper, s, {.upper = true}), {.upper = true})};
}

Tensors cholesky_solve_vjp(const RuleArguments& args) {
  const Tensor& factor = args.operands[0];
  const Tensor d_b = solve_with_cholesky(factor, args.cotangents[0]);
  const Tensor outer = multiply(d_b, transpose(solve_with_cholesky(factor, args.operands[1])));
  return {-multiply(outer + transpose(outer), factor), d_b};
}

// For a square matrix, l⁻ᵀ (the strict lower triangle of lᵀ d_l + the upper one of d_u uᵀ) u⁻ᵀ.
Tensor square_lu_vjp(const Tensor& packed, const Tensor& cotangent) {
  const Tensor l = triangle_of(packed, /*upper=*/false, /*strict=*/true) + identity_like(packed);
  const Tensor u = triangle_of(packed, /*upper=*/true);
  const Tensor middle = where(row_numbers(packed) > column_numbers(packed),
                              multiply(transpose(l), cotangent), multiply(cotangent, transpose(u)));
  const Tensor left = substitute(transpose(packed), middle, {.upper = true, .unit_diagonal = true});
  return substitute_rows(packed, left, {.upper = true});
}

// The rows below the square part, or the columns beside it, are a triangular solve with that part.
Tensor permuted_lu_vjp(const Tensor& packed, const Tensor& cotangent) {
  const std::int64_t rows = packed.size(kRows);
  const std::int64_t columns = packed.size(kColumns);
  if (rows == columns) return square_lu_vjp(packed, cotangent);
  if (rows > columns) {
    const Tensor square = rows_of(packed, 0, columns);
    const Tensor d_rest =
        substitute_rows(square, rows_of(cotangent, columns, rows), {.upper = true});
    const Tensor term = multiply(transpose(rows_of(packed, columns, rows)), d_rest);
    const Tensor d_square = rows_of(cotangent, 0, columns) - triangle_of(term, /*upper=*/true);
    return concat({square_lu_vjp(square, d_square), d_rest}, kRows);
  }
  const Tensor square = columns_of(packed, 0, rows);
  const Tensor d_rest = substitute(transpose(square), columns_of(cotangent, rows, columns),
                                   {.upper = true, .unit_diagonal = true});
  const Tensor term = multiply(d_rest, transpose(columns_of(packed, rows, columns)));
  const Tensor d_square =
      columns_of(cotangent, 0, rows) - triangle_of(term, /*upper=*/false, /*strict=*/true);
  return concat({square_lu_vjp(square, d_square), d_rest}, kColumns);
}

Tensors lu_vjp(const RuleArguments& args) {
  const Lu lu = factor_lu(args.operands[0]);
  return {move_rows(permuted_lu_vjp(lu.packed, args.cotangents[0]), lu.places, /*back=*/true)};
}

Tensors solve_vjp(const RuleArguments& args) {
  const Factored a = Factored::from(args.operands);
  const bool transposed = args.flag("transposed");
  const Tensor x = a.solve(args.operands.back(), transposed);
  const Tensor d_b = a.solve(args.cotangents[0], !transposed);
  return {
      -(transposed ? multiply(x, transpose(d_b)) : multiply(d_b, transpose(x))), {}, {}, {}, d_b};
}

Tensors inv_vjp(const RuleArguments& args) {
  const Tensor inverse = transpose(Factored::from(args.operands).inverse());
  return {-multiply(multiply(inverse, args.cotangents[0]), inverse)};
}

// Ones in place of zero pivots keep the inverse finite, where the determinant then makes it zero.
Tensors det_vjp(const RuleArguments& args) {
  Factored a = Factored::from(args.operands);
  if (a.matrix.size(kRows) == 1) return {as_matrices(args.cotangents[0])};
  const Tensor scale = as_matrices(args.cotangents[0] * a.determinant());
  a.lu.packed = where(a.lu.packed == 0, identity_like(a.matrix), a.lu.packed);
  return {scale * transpose(a.inverse())};
}

Tensors slogdet_vjp(const RuleArguments& args) {
  return {as_matrices(args.cotangents[1]) * transpose(Factored::from(args.operands).inverse())};
}

struct ClosedForm {
  Tensors (*rule)(const RuleArguments&);
  std::size_t operands;
  std::size_t results = 1;
};

const std::map<std::string_view, ClosedForm> kClosedForms = {
    {"solve_triangular", {solve_triangular_vjp, 2}},
    {"cholesky", {cholesky_vjp, 1}},
    {"cholesky_solve", {cholesky_solve_vjp, 2}},
    {"lu", {lu_vjp, 1, 3}},
    {"solve", {solve_vjp, Factored::kOperands + 1}},
    {"inv", {inv_vjp, Factored::kOperands}},
    {"det", {det_vjp, Factored::kOperands}},
    {"slogdet", {slogdet_vjp, Factored::kOperands, 2}},
};

}  // namespace

std::optional<Tensors> closed_form_vjp(const detail::Node& node, const Tensors& cotangents) {
  const std::string& name = node.attributes.text("name");
  const auto found = kClosedForms.find(name);
  if (found == kClosedForms.end()) return std::nullopt;
  // A step file may give any op such a name.
  const auto require = [&](bool fits) {
    if (!fits) detail::reject("the composite '{}' has the wrong operands or results", name);
  };
  const auto& [rule, operands, results] = found->second;
  require(node.inputs.size() == operands && cotangents.size() == results);
  Tensors gradients = rule({node.inputs, node.attributes, cotangents});
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    require(!gradients[i].defined() ||
            detail::type_of(gradients[i]) == detail::type_of(node.inputs[i]));
  }
  gradients.resize(operands);
  return gradients;
}

}  // namespace gradatim::linalg
