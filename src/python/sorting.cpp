#include <gradatim/sorting.h>

#include "python/bindings.h"

namespace gradatim::python {

void bind_sorting(nb::module_& module) {
  module.def("argsort", [](const Tensor& x, int axis, bool descending) {
    return argsort(x, axis, descending);
  });
  module.def("topk", [](const Tensor& x, std::int64_t k, int axis, bool largest) {
    const Sorted top = topk(x, k, axis, largest);
    return std::pair(top.values, top.indices);
  });
}

}  // namespace gradatim::python
