// Linear algebra, in the forms that do not check: PyTorch's rules make the checks themselves.
#include "python/bindings.h"
#include "tensor/factorizations.h"
#include "tensor/matrices.h"

namespace gradatim::python {

void bind_linalg(nb::module_& module) {
  module.def("matrix_diagonal", linalg::diagonal_of)
      .def("matrix_triangle", linalg::triangle_of)
      .def("identity_like", linalg::identity_like)
      .def("cholesky", linalg::factor_cholesky)
      .def("cholesky_solve", linalg::solve_with_cholesky)
      .def("places_from_pivots", linalg::places_from_pivots)
      .def("lu_solve", linalg::substitute_lu);
  module.def("solve_triangular", [](const Tensor& a, const Tensor& b, bool upper, bool unit) {
    return linalg::substitute(a, b, {upper, unit});
  });
  module.def("lu", [](const Tensor& a) {
    const linalg::Lu lu = linalg::factor_lu(a);
    return std::tuple(lu.packed, lu.pivots, lu.places);
  });

  using linalg::Factored;
  nb::class_<Factored>(module, "Factored")
      .def(nb::new_(&Factored::of))
      .def("solve", &Factored::solve)
      .def("inverse", &Factored::inverse)
      .def("determinant", &Factored::determinant)
      .def("log_determinant",
           [](const Factored& a) {
             const linalg::SignedLog found = a.log_determinant();
             return std::pair(found.sign, found.log_abs);
           })
      .def_prop_ro("packed", [](const Factored& a) { return a.lu.packed; })
      .def_prop_ro("pivots", [](const Factored& a) { return a.lu.pivots; });
}

}  // namespace gradatim::python
