#include <gradatim/grouped_matmul.h>

#include "python/bindings.h"

namespace gradatim::python {

void bind_grouped_matmul(nb::module_& module) {
  module.def("grouped_matmul", [](const Tensor& a, const Tensor& b, const Tensor& offsets) {
    return grouped_matmul(a, b, offsets);
  });
}

}  // namespace gradatim::python
