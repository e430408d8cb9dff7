// Choosing what a step compiles, and watching its values with no graph break.
#pragma once

#include <gradatim/tree.h>

namespace gradatim {

// Writes the label, the type and the first elements to stderr when `x` is computed.
void debug_print(std::string_view label, const Input& x);

// Unless every element of the bool tensor `condition` is true, throws an Error with `message`. A
// step does so as it runs, before it writes any state.
void check(const Input& condition, std::string_view message);

namespace detail {

bool has_reached_version(std::string_view minimum, const Site& site);

// While it lives, and unless `enabled`, this thread runs outside the graph.
class Gate final : public TreeWalker {
 public:
  Gate(bool enabled, const Site& site);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() override;

  // If this gate has left the graph, computes the tensors that can be found in a result.
  void compute_tensors_in(auto& result) {
    if (!has_left_) return;
    walk(result);
    compute_found();
  }

 private:
  void on_tensor(Tensor& x, bool is_own) override;
  void on_opaque(const std::type_info& /*type*/) override {}
  void compute_found();

  bool has_left_ = false;
  std::vector<Tensor> found_;
};

template <class Function>
struct GatedFunction {
  template <class... Args>
  std::invoke_result_t<Function&, Args...> operator()(Args&&... args) const {
    Gate gate(enabled, site);
    if constexpr (std::is_object_v<std::invoke_result_t<Function&, Args...>>) {
      auto result = function(std::forward<Args>(args)...);
      gate.compute_tensors_in(result);
      return result;
    } else {
      return function(std::forward<Args>(args)...);
    }
  }

  mutable Function function;
  bool enabled;
  Site site;
};

}  // namespace detail

namespace compiler {

// Whether this thread is recording a step, and is not inside a disabled function.
bool is_compiling();

// `function`, run outside the graph: a step reports each call as one graph break.
template <class Function>
auto disable(Function function, Site site = Site::current()) {
  return detail::GatedFunction<Function>{std::move(function), /*enabled=*/false, site};
}

// `function`, compiled if version() has reached `min_version`, such as "2.10", or if that is
// empty. Otherwise it is disabled.
template <class Function>
auto enable(Function function, std::string_view min_version = "", Site site = Site::current()) {
  return detail::GatedFunction<Function>{std::move(function),
                                         detail::has_reached_version(min_version, site), site};
}

}  // namespace compiler
}  // namespace gradatim
