#include <dlpack/dlpack.h>
#include <gradatim/compile.h>

#include "base/units.h"
#include "python/bindings.h"

namespace gradatim::python {

std::vector<detail::CallersTensor> memory_of(const std::vector<Array>& arrays,
                                             std::string_view role) {
  std::vector<detail::CallersTensor> tensors;
  tensors.reserve(arrays.size());
  for (const Array& array : arrays) {
    const nb::dlpack::dtype dtype = array.dtype();
    const DLTensor described{.data = const_cast<void*>(array.data()),
                             .device = {kDLCPU, 0},
                             .ndim = static_cast<std::int32_t>(array.ndim()),
                             .dtype = {dtype.code, dtype.bits, dtype.lanes},
                             .shape = const_cast<std::int64_t*>(array.shape_ptr())};
    tensors.emplace_back(detail::from_dlpack(&described), role, tensors.size());
  }
  return tensors;
}

}  // namespace gradatim::python

NB_MODULE(_C, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace gradatim;
  using namespace gradatim::python;
  // The package caches programs and tensors for as long as the interpreter lives.
  nb::set_leak_warnings(false);

  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<BudgetError> budget_error(module, "BudgetError", error);
  nb::enum_<DType> dtypes(module, "DType");
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    dtypes.value(std::string(to_string(static_cast<DType>(i))).c_str(), static_cast<DType>(i));
  }
  module.def("version", version);
  module.def("parse_bytes", parse_bytes);

  bind_ops(module);
  bind_recording(module);
  bind_programs(module);
  bind_bundles(module);
}
