// Choosing what a step compiles, and watching its values with no graph break.
#pragma once

#include <gradatim/invocation.h>

namespace gradatim {

// Writes the label, the type and the first elements to stderr when `x` is computed.
void debug_print(std::string_view label, const Input& x);

// Unless every element of the bool tensor `condition` is true, throws an Error with `message`. A
// step does so as it runs, before it writes any state.
void check(const Input& condition, std::string_view message);

namespace detail {

// Leaves the result in `invocation`.
void call_outside_graph(Invocation& invocation, const Site& site);

bool has_reached_version(std::string_view minimum, const Site& site);

template <class Function>
auto gate(Function function, bool enabled, Site site) {
  return [function = std::move(function), enabled, site]<class... Args>(Args&&... args) {
    InvocationOf<const Function, Args...> call(function, std::forward<Args>(args)...);
    enabled ? call.call() : call_outside_graph(call, site);
    return call.take_result();
  };
}

}  // namespace detail

namespace compiler {

// Whether this thread is recording a step, and is not inside a disabled function.
bool is_compiling();

// `function`, run outside the graph: a step reports each call as one graph break.
template <class Function>
auto disable(Function function, Site site = Site::current()) {
  return detail::gate(std::move(function), /*enabled=*/false, site);
}

// `function`, compiled if version() has reached `min_version`, such as "2.10", or if that is
// empty. Otherwise it is disabled.
template <class Function>
auto enable(Function function, std::string_view min_version = "", Site site = Site::current()) {
  return detail::gate(std::move(function), detail::has_reached_version(min_version, site), site);
}

}  // namespace compiler
}  // namespace gradatim
