// `compile`: a function becomes one native program.
//
//   auto step = compile([&](const Tensor& x, const Tensor& y) {
//     Tensor loss = mean(square(model(x) - y));
//     optimizer.update(grad(loss, model));
//     return loss;
//   });
//   float loss = step(x, y).item<float>();
#pragma once

#include <gradatim/device.h>
#include <gradatim/invocation.h>
#include <gradatim/profile.h>
#include <gradatim/ranks.h>

#include <filesystem>
#include <map>

namespace gradatim {

// Sizes in bytes, as in `256_MiB`.
constexpr std::int64_t operator""_KiB(unsigned long long n) {
  return static_cast<std::int64_t>(n << 10);
}
constexpr std::int64_t operator""_MiB(unsigned long long n) {
  return static_cast<std::int64_t>(n << 20);
}
constexpr std::int64_t operator""_GiB(unsigned long long n) {
  return static_cast<std::int64_t>(n << 30);
}

// An option that acts as a T, and knows whether it was set. If not, a step file may supply it.
template <class T, T Default>
class Defaulted {
 public:
  constexpr Defaulted() = default;
  constexpr Defaulted(T value) : value_(value) {}

  constexpr operator T() const { return value_or(Default); }
  constexpr T value_or(T other) const { return value_.value_or(other); }

 private:
  std::optional<T> value_;
};

struct CompileOptions {
  // 0 means what OpenMP, the affinity mask and the cgroup quota allow.
  int threads = 0;
  // Makes a graph break an error.
  bool fullgraph = false;
  // Records the function once for each signature of its arguments, and from then on replays it,
  // stores included. Implies `fullgraph`.
  bool record_once = false;
  // Records pure modules, pure functions and a `record_once` step again on every call, and fails
  // if their ops have changed.
  bool check_purity = false;
  // Fails at the first op that makes a NaN, before any state is written.
  bool check_nan = false;
  // Times each call of the program, for `Step::profile`.
  bool profile = false;
  // The most that `Report::peak_bytes` may be, or 0 for no limit. Implies `fullgraph`.
  Defaulted<std::int64_t, 0> memory_budget = {};
  // Splits the step's batch among `ranks`, which by default are `Ranks::world()`. The budget, the
  // threads and the report are then those of one rank. Implies `fullgraph`.
  Sharding sharding = Sharding::none;
  std::optional<Ranks> ranks = std::nullopt;
  // With bf16, matrix products read bf16 and sum in f32, and saved activations are bf16. State,
  // arguments and results keep their dtypes.
  Defaulted<DType, DType::f32> precision = {};
  // State moves there on first use, and stays. Results stay there until they are read. The budget
  // and the report then describe that device's memory.
  Device device = {};
};

// No plan fits the memory budget. It is thrown before the step has allocated or changed anything.
class BudgetError : public Error {
 public:
  BudgetError(const std::string& message, std::int64_t least_budget)
      : Error(message, Code::over_budget), least_budget_(least_budget) {}

  std::int64_t least_budget() const { return least_budget_; }

 private:
  std::int64_t least_budget_;
};

// One of the ways to run a step.
struct Tradeoff {
  std::int64_t peak_bytes = 0;
  // From the sizes of its ops, not from timing them.
  double predicted_seconds = 0;
};

// A value of the forward pass that the backward pass reads.
struct Activation {
  // The op that makes it, such as "contract".
  std::string op;
  std::string scope;
  std::string file;
  int line = 0;
  // In a scan, for all the steps together.
  std::int64_t bytes = 0;
};

// A place where part of a step runs outside its program.
struct GraphBreak {
  std::string reason;
  std::string scope;
  std::string file;
  int line = 0;
  // How often, in one call of the step.
  int count = 0;
};

// The time that compiling spent in one pass or stage, over all its runs.
struct PassTime {
  std::string name;
  double seconds = 0;
};

// What a step was compiled to.
struct Report {
  // Programs that this step has compiled so far, and what had changed for the latest few.
  int compilations = 0;
  std::vector<std::string> recompilations;

  // The rest describes the latest call, and the program that it used.
  std::vector<GraphBreak> breaks;
  double compile_seconds = 0;
  Device device;
  // The vector instructions in use, such as "avx512".
  std::string target;
  int threads = 0;

  int recorded_ops = 0;
  // Calls in one run of generated loops, of matrix products, and of anything at all.
  int kernel_calls = 0;
  int matmul_calls = 0;
  int calls = 0;
  // Distinct generated kernels, and how many of those had to be compiled: the rest were already
  // in memory or in the disk cache.
  int kernels = 0;
  int kernels_compiled = 0;
  // On a GPU: the kernels and library calls that one run queues.
  std::int64_t launches = 0;
  // On a CPU, for one run: the points at which all threads wait; the share of the work, from 0 to
  // 1, that leaves threads idle; and the bytes that products write in packing their operands.
  std::int64_t barriers = 0;
  double serial_share = 0;
  std::int64_t packed_bytes = 0;
  // What one run reads and writes, by the sizes of the tensors: in the kernels that store the
  // optimizer's results, in all other kernels, and in products, attention and convolutions.
  std::int64_t update_bytes_moved = 0;
  std::int64_t kernel_bytes_moved = 0;
  std::int64_t library_bytes_moved = 0;

  // Parameters, optimizer state and arguments.
  std::int64_t input_bytes = 0;
  std::int64_t output_bytes = 0;
  // Every intermediate value, and the threads' working space.
  std::int64_t arena_bytes = 0;
  std::int64_t scratch_bytes = 0;
  // What is in the arena when it is fullest, by the phase that made it. The rest is gaps.
  std::map<Phase, std::int64_t> live_bytes;
  // The same during each task of the program in turn, as `ir("plan")` numbers them.
  std::map<Phase, std::vector<std::int64_t>> live_bytes_by_task;

  std::vector<Activation> saved;
  std::vector<Activation> recomputed;
  // The part of `compile_seconds` that went into the passes, and into fitting the budget.
  double planning_seconds = 0;
  // All of `compile_seconds`, in the order in which the passes first ran.
  std::vector<PassTime> passes;
  // Whether the plan came from the disk cache, so that no pass ran.
  bool is_plan_cached = false;
  // The calls of pure modules and functions that were not compiled one by one, and the distinct
  // bodies that were compiled for them.
  int shared_calls = 0;
  int shared_bodies = 0;

  // With sharding: the exchanges in one run, and what this rank sends in them.
  int ranks = 1;
  std::int64_t exchanges = 0;
  std::int64_t sent_bytes = 0;
  // From the sizes of its ops and messages, not from timing them.
  double predicted_seconds = 0;

  DType precision = DType::f32;
  // Whether the device multiplies bf16 more quickly than f32.
  bool has_native_bf16 = false;

  std::int64_t peak_bytes() const {
    return input_bytes + output_bytes + arena_bytes + scratch_bytes;
  }
};

std::ostream& operator<<(std::ostream& out, const Report& report);

namespace detail {

// The part of a step that does not depend on its function's type.
class StepCore {
 public:
  explicit StepCore(const CompileOptions& options);
  // Both leave the result in `invocation`.
  void run(Invocation& invocation, KeepCall keep);
  void prepare(Invocation& invocation, KeepCall keep);
  void save(const std::filesystem::path& path, void* function) const;
  Report report() const;
  Profile profile() const;
  std::string ir(std::string_view stage) const;
  std::vector<Tradeoff> tradeoffs() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace detail

// A compiled function. Unless it is told to record once, every call runs the function to record
// its ops, and reuses the program that was built for the same ops and shapes. So no C++ value that
// it reads can go stale.
template <class Function>
class Step {
 public:
  Step(Function function, const CompileOptions& options)
      : function_(std::move(function)), core_(options) {}

  // Returns what the function returns, with every tensor computed, and makes its assignments.
  template <class... Args>
  auto operator()(Args&&... args) {
    detail::InvocationOf<Function, Args...> call(function_, std::forward<Args>(args)...);
    core_.run(call, detail::keeper<Function, Args...>());
    return call.take_result();
  }

  // Compiles for these arguments, but computes nothing and changes no state.
  template <class... Args>
  void prepare(Args&&... args) {
    detail::InvocationOf<Function, Args...> call(function_, std::forward<Args>(args)...);
    core_.prepare(call, detail::keeper<Function, Args...>());
  }

  // Writes a step file with the current state and one entry point, "main". That has a graph for
  // each set of shapes that the step was called or prepared with, in the modules' modes of the
  // latest such call. It is an error if the function no longer does what it last did.
  void save(const std::filesystem::path& path) { core_.save(path, &function_); }

  Report report() const { return core_.report(); }
  // The latest call, of a step that was compiled with `profile`.
  Profile profile() const { return core_.profile(); }

  // The latest program as text, at one stage: "recorded", "optimized", "fused", "plan",
  // "stablehlo", or for a GPU "ptx".
  std::string ir(std::string_view stage) const { return core_.ir(stage); }
  // What some budgets would give for the latest program, from the fastest plan to the smallest.
  std::vector<Tradeoff> tradeoffs() const { return core_.tradeoffs(); }

 private:
  Function function_;
  detail::StepCore core_;
};

template <class Function>
Step<Function> compile(Function function, const CompileOptions& options = {}) {
  return {std::move(function), options};
}

}  // namespace gradatim
