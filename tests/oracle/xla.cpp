#include "oracle/xla.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <iostream>

#include "base/error.h"
#include "base/files.h"
#include "base/os.h"
#include "compile/plan/to_stablehlo.h"
#include "export/safetensors.h"

namespace gradatim::oracle {
namespace {

constexpr const char* kFolder = "GRADATIM_XLA_FOLDER";

void write_arrays(const std::filesystem::path& path, const std::vector<ir::Array>& arrays) {
  std::vector<safetensors::TensorInfo> tensors;
  for (const auto& [type, bytes] : arrays)
    tensors.push_back({std::to_string(tensors.size()), type.dtype, type.shape});
  safetensors::write(path, tensors, [&](std::size_t i, std::span<std::byte> to) {
    std::ranges::copy(arrays[i].bytes, to.begin());
  });
}

std::vector<ir::Array> read_arrays(const std::filesystem::path& path) {
  const safetensors::Reader file(path);
  std::vector<ir::Array> arrays;
  while (file.contains(std::to_string(arrays.size()))) {
    const auto [name, dtype, shape] = file.info(std::to_string(arrays.size()));
    arrays.push_back({{dtype, shape}, file.read(name)});
  }
  return arrays;
}

void restore_subnormals(Results& results, const Results& expected) {
  for (std::size_t r = 0; r < results.size(); ++r) {
    const DType dtype = expected[r].type.dtype;
    if (!is_floating(dtype) || results[r].type != expected[r].type) continue;
    for (std::int64_t i = 0; i < expected[r].type.numel(); ++i) {
      const double value = expected[r].real(i);
      const bool is_subnormal = std::abs(value) < (dtype == DType::f64 ? DBL_MIN : FLT_MIN);
      if (is_subnormal && value != 0 && results[r].real(i) == 0) results[r].set_real(i, value);
    }
  }
}

}  // namespace

bool has_xla() { return os::environment(kFolder).has_value(); }

XlaRun run_in_xla(const Trial& trial, std::int64_t memory_budget) {
  const std::filesystem::path folder = os::environment(kFolder).value();
  write_file(folder / "module.mlir", [&](std::ostream& out) {
    out << detail::to_stablehlo(trial.graph, {.memory_budget = memory_budget});
  });
  write_arrays(folder / "inputs.safetensors", trial.inputs);
  std::cout << "@xla\n" << std::flush;
  std::string error;
  if (!std::getline(std::cin, error) || !error.empty()) fail("XLA failed: {}", error);

  const std::vector<ir::Array> returned = read_arrays(folder / "results.safetensors");
  auto next = returned.begin() + std::ssize(trial.graph.outputs());
  Results results(returned.begin(), next);
  results.insert(results.end(), trial.inputs.begin(), trial.inputs.end());
  for (const std::size_t input : stored_inputs(trial.graph))
    results[trial.graph.outputs().size() + input] = *next++;
  const bool ok = next->integer(0) != 0;
  if (ok) restore_subnormals(results, run_interpreted(trial));
  return {std::move(results), ok};
}

}  // namespace gradatim::oracle
