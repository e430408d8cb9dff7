// The extension module `gradatim._C`. It is private to the Python package, which does the rest.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "c_api/c_tensors.h"
#include "compile/trace/step_graph.h"

namespace gradatim::python {

namespace nb = nanobind;
using Tensors = std::vector<Tensor>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;
// Anything that has DLPack or a buffer. It is never copied to make it fit.
using Array = nb::ndarray<nb::ro, nb::c_contig>;

// A graph whose inputs are all arguments. PyTorch owns the state, so stores write to arguments.
struct Graph {
  explicit Graph(ir::Graph ops);

  detail::StepGraph step;
  std::vector<bool> is_stored;
};

// `role` is as for a CallersTensor.
std::vector<detail::CallersTensor> memory_of(const std::vector<Array>& arrays,
                                             std::string_view role);

void bind_ops(nb::module_& module);
void bind_formulas(nb::module_& module);
void bind_sorting(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_grouped_matmul(nb::module_& module);
void bind_recording(nb::module_& module);
void bind_gradients(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_spatial(nb::module_& module);
void bind_following(nb::module_& module);
void bind_trails(nb::module_& module);
void bind_profile_hook(nb::module_& module);
void bind_bundles(nb::module_& module);

}  // namespace gradatim::python
