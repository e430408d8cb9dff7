#include <dlpack/dlpack.h>
#include <gradatim/compile.h>

#include "backends/backend.h"
#include "base/units.h"
#include "python/bindings.h"

namespace gradatim::python {
namespace {

const char* name_of(Error::Code code) {
  switch (code) {
    case Error::Code::invalid: break;
    case Error::Code::check_failed: return "check_failed";
    case Error::Code::nan_found: return "nan_found";
    case Error::Code::index_out_of_range: return "index_out_of_range";
    case Error::Code::over_budget: return "over_budget";
    case Error::Code::out_of_memory: return "out_of_memory";
    case Error::Code::device_unavailable: return "device_unavailable";
  }
  return "invalid";
}

// Raises an Error as an instance of Python's class for it, with its code as an attribute.
void translate_error(const std::exception_ptr& thrown, void* module) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::handle(static_cast<PyObject*>(module))
            .attr(error.code() == Error::Code::over_budget ? "BudgetError" : "Error");
    const std::string text = error.what();
    const nb::object raised =
        type(nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")));
    raised.attr("code") = name_of(error.code());
    PyErr_SetObject(type.ptr(), raised.ptr());
  }
}

}  // namespace

std::vector<detail::CallersTensor> memory_of(const std::vector<Array>& arrays,
                                             std::string_view role) {
  std::vector<detail::CallersTensor> tensors;
  tensors.reserve(arrays.size());
  for (const Array& array : arrays) {
    const nb::dlpack::dtype dtype = array.dtype();
    const DLTensor described{
        .data = const_cast<void*>(array.data()),
        .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
        .ndim = static_cast<std::int32_t>(array.ndim()),
        .dtype = {dtype.code, dtype.bits, dtype.lanes},
        .shape = const_cast<std::int64_t*>(array.shape_ptr())};
    const Device device =
        array.device_type() == kDLCUDA ? Device::cuda(array.device_id()) : Device::cpu();
    tensors.emplace_back(detail::from_dlpack(&described), backends::memory_of(device), role,
                         tensors.size());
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
  error.attr("code") = name_of(Error::Code::invalid);
  nb::register_exception_translator(translate_error, module.ptr());
  nb::enum_<DType> dtypes(module, "DType");
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    dtypes.value(std::string(to_string(static_cast<DType>(i))).c_str(), static_cast<DType>(i));
  }
  module.def("version", version);
  module.def("parse_bytes", parse_bytes);

  bind_ops(module);
  bind_sorting(module);
  bind_linalg(module);
  bind_grouped_matmul(module);
  bind_recording(module);
  bind_gradients(module);
  bind_programs(module);
  bind_spatial(module);
  bind_following(module);
  bind_trails(module);
  bind_profile_hook(module);
  bind_bundles(module);
}
