// Runs an exported step on XLA's devices, in a Python process that has JAX.
#pragma once

#include <gradatim/export.h>
#include <gradatim/ranks.h>
#include <gradatim/sharding.h>

#include <filesystem>
#include <memory>

namespace gradatim::trainer {

// Fails, saying what to install, unless GRADATIM_PYTHON, or else python3 on the PATH, has JAX.
void check_for_jax();

// All the devices that JAX finds, on the axis "data", or on "fsdp" for zero3. With no sharding the
// mesh has no axes, and one device is used.
Mesh default_mesh(Sharding sharding);

// Writes step.0.mlir, step.1.mlir, ...: one for each graph.
void write_stablehlo(ExportedStep& step, const std::filesystem::path& folder);

class XlaRunner {
 public:
  // Moves the step's present state to the devices, and compiles. `step` must outlive this.
  // `folder` exists, and is for scratch files, which are removed.
  XlaRunner(ExportedStep& step, const std::filesystem::path& folder);
  XlaRunner(const XlaRunner&) = delete;
  XlaRunner& operator=(const XlaRunner&) = delete;
  ~XlaRunner();

  // Such as "4 cpu devices".
  std::string devices() const;

  // As ExportedStep::run. A failed check is an Error with its text, and changes no state.
  std::vector<Tensor> run(std::string_view entry, const std::vector<Tensor>& arguments);
  void write_state(std::string_view name, const Tensor& value);
  // Copies the state that has changed back into the ExportedStep, one tensor at a time.
  void fetch_state();

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace gradatim::trainer
