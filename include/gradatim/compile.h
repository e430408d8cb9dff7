// `compile`: a function becomes one native program.
//
//   auto step = compile([&](const Tensor& x, const Tensor& y) {
//     Tensor loss = mean(square(model(x) - y));
//     optimizer.update(grad(loss, model));
//     return loss;
//   });
//   float loss = step(x, y).item<float>();
#pragma once

#include <gradatim/tensor.h>

#include <functional>
#include <tuple>

namespace gradatim {

struct CompileOptions {
  // 0 means what OpenMP, the affinity mask and the cgroup quota allow.
  int threads = 0;
};

// What a step was compiled to.
struct Report {
  // Programs that this step has compiled so far. The other figures describe the latest one used.
  int compilations = 0;
  double compile_seconds = 0;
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

  // Parameters, optimizer state and arguments.
  std::int64_t input_bytes = 0;
  std::int64_t output_bytes = 0;
  // Every intermediate value, and the threads' working space.
  std::int64_t arena_bytes = 0;
  std::int64_t scratch_bytes = 0;

  std::int64_t peak_bytes() const {
    return input_bytes + output_bytes + arena_bytes + scratch_bytes;
  }
};

std::ostream& operator<<(std::ostream& out, const Report& report);

namespace detail {

// Appends the tensors in a result: a tensor, or tuples, ranges, optionals and structs with
// `fields` of them. Numbers and strings pass through.
template <class T>
void collect_tensors(T& tree, std::vector<Tensor*>& found) {
  using Plain = std::remove_const_t<T>;
  auto visit = [&](std::string_view /*name*/, auto& field) { collect_tensors(field, found); };
  if constexpr (std::is_base_of_v<Tensor, Plain>) {
    found.push_back(&tree);
  } else if constexpr (std::is_arithmetic_v<Plain> || std::is_enum_v<Plain> ||
                       std::same_as<Plain, std::string>) {
  } else if constexpr (requires { tree.fields(visit); }) {
    tree.fields(visit);
  } else if constexpr (requires { tree.has_value(); }) {
    if (tree.has_value()) collect_tensors(*tree, found);
  } else if constexpr (std::ranges::range<Plain>) {
    for (auto& element : tree) collect_tensors(element, found);
  } else {
    static_assert(
        requires { std::tuple_size<Plain>::value; },
        "a step returns tensors, or tuples, ranges or structs with fields() of them");
    std::apply([&](auto&... elements) { (collect_tensors(elements, found), ...); }, tree);
  }
}

// The part of a step that does not depend on its function's type.
class StepCore {
 public:
  // Runs the user's function, and returns the places that hold its results.
  using Recorder = std::function<std::vector<Tensor*>()>;

  explicit StepCore(const CompileOptions& options);
  void run(const Recorder& record);
  void prepare(const Recorder& record);
  Report report() const;
  std::string ir(std::string_view stage) const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace detail

// A compiled function. Every call runs the function to record its ops, and reuses the program
// that was built for the same ops and shapes, so no C++ value that it reads can go stale.
template <class Function>
class Step {
 public:
  Step(Function function, const CompileOptions& options)
      : function_(std::move(function)), core_(options) {}

  // Returns what the function returns, with every tensor computed, and makes its assignments.
  template <class... Args>
  auto operator()(Args&&... args) {
    return call(&detail::StepCore::run, std::forward<Args>(args)...);
  }

  // Compiles for these arguments, but computes nothing and changes no state.
  template <class... Args>
  void prepare(Args&&... args) {
    call(&detail::StepCore::prepare, std::forward<Args>(args)...);
  }

  Report report() const { return core_.report(); }

  // The latest program as text, at one stage: "recorded", "optimized", "fused" or "plan".
  std::string ir(std::string_view stage) const { return core_.ir(stage); }

 private:
  template <class Action, class... Args>
  auto call(Action action, Args&&... args) {
    using Result = std::decay_t<std::invoke_result_t<Function&, Args...>>;
    std::vector<Tensor*> found;
    if constexpr (std::is_void_v<Result>) {
      (core_.*action)([&] {
        function_(std::forward<Args>(args)...);
        return found;
      });
    } else {
      std::unique_ptr<Result> result;
      (core_.*action)([&] {
        result = std::make_unique<Result>(function_(std::forward<Args>(args)...));
        detail::collect_tensors(*result, found);
        return found;
      });
      return std::move(*result);
    }
  }

  Function function_;
  detail::StepCore core_;
};

template <class Function>
Step<Function> compile(Function function, const CompileOptions& options = {}) {
  return {std::move(function), options};
}

}  // namespace gradatim
