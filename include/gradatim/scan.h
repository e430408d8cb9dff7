// `scan`: a loop that is recorded once, whatever its length.
//
//   auto cell = [&](const Tensor& h, const Tensor& x) {
//     Tensor next = tanh(input(x) + hidden(h));
//     return std::pair{next, next};
//   };
//   auto [last, all] = scan(cell, zeros({batch, 64}), xs);
#pragma once

#include <gradatim/pure.h>

#include <deque>
#include <span>
#include <utility>

namespace gradatim {

struct ScanOptions {
  // Goes from the last position to the first. The outputs are still in the order of the inputs.
  bool reverse = false;
  // Needed only if there are no xs.
  std::optional<std::int64_t> length;
};

namespace detail {

// A Parameter or Buffer enters a scan as its value.
template <class T>
using ValueOf = std::conditional_t<std::convertible_to<T, Tensor>, Tensor, std::decay_t<T>>;

struct ScanStep {
  AnyTree carry;
  AnyTree ys;
};

// Gives `carry` and `xs` the tensors of one step, calls `step`, and then gives the trees that it
// returned the tensors of the whole scan.
void run_scan(const AnyTree& carry, const AnyTree& xs, const std::function<ScanStep()>& step,
              const ScanOptions& options, Site site);

// `calls` has a call of each layer, on `carry` and the same further arguments. The result is left
// in the first.
void run_layers(const PureCallee& callee, const AnyTree& carry, std::span<Invocation* const> calls);

template <class Layers, class Carry, class... Rest>
Carry scan_layers_at(Site site, Layers& layers, Carry carry, const Rest&... rest) {
  using Layer = std::ranges::range_value_t<Layers>;
  static_assert(std::derived_from<Layer, Branch>, "scan_layers takes a range of modules");
  if (std::ranges::empty(layers)) return carry;
  const auto forward = [](Layer& layer, const Carry& input, const Rest&... more) -> Carry {
    return layer.forward(input, more...);
  };
  std::deque<InvocationOf<decltype(forward), Layer&, const Carry&, const Rest&...>> held;
  std::vector<Invocation*> calls;
  for (Layer& layer : layers) calls.push_back(&held.emplace_back(forward, layer, carry, rest...));
  run_layers({.type = typeid(Layer), .is_module = true, .site = site}, any_tree(carry), calls);
  return held.front().take_result();
}

}  // namespace detail

// Means:
//
//   for (t = 0; t < length; ++t) std::tie(carry, ys[t]) = function(carry, xs[t]);
//   return {carry, ys};
//
// The carry, the xs and the ys are each a tensor, or tuples, ranges and structs with `fields` of
// them; `std::tuple{}` stands for none. Positions count along the first axis. The function may use
// any tensor or module and draw random numbers, but may neither assign to state nor read a value.
template <class Function, class Init, class Inputs = std::tuple<>>
auto scan(Function&& function, const Init& init, const Inputs& xs, const ScanOptions& options = {},
          Site site = Site::current()) {
  using Carry = detail::ValueOf<Init>;
  using Xs = detail::ValueOf<Inputs>;
  using Returned = std::decay_t<std::invoke_result_t<Function&, const Carry&, const Xs&>>;
  static_assert(
      requires { requires std::tuple_size<Returned>::value == 2; },
      "the function of a scan returns a pair: the next carry, and one step's outputs");
  using Ys = detail::ValueOf<std::tuple_element_t<1, Returned>>;
  static_assert(detail::is_value_tree<std::tuple<Carry, Xs, Ys>>(),
                "the carry, xs and ys of a scan are tensors, or tuples, ranges and structs with "
                "fields() of them");

  Carry carry = init;
  Xs step_xs = xs;
  std::optional<std::pair<Carry, Ys>> result;
  const auto step = [&] {
    auto [next, ys] = function(std::as_const(carry), std::as_const(step_xs));
    result.emplace(std::move(next), std::move(ys));
    return detail::ScanStep{detail::any_tree(result->first), detail::any_tree(result->second)};
  };
  detail::run_scan(detail::any_tree(carry), detail::any_tree(step_xs), step, options, site);
  return *std::move(result);
}

// `function`, applied to each position on the first axis of all its arguments, with the results
// stacked. What all positions share is captured. It is a scan with no carry, and keeps that one's
// rules; the compiler turns the matrix products of all positions into large ones.
template <class Function>
auto vmap(Function&& function, Site site = Site::current()) {
  return [held = std::tuple<Function>(std::forward<Function>(function)),
          site]<class... Args>(const Args&... args) {
    const auto step = [&](std::tuple<> none, const auto& slices) {
      return std::pair(none, std::apply(std::get<0>(held), slices));
    };
    return scan(step, std::tuple(), std::tuple<detail::ValueOf<Args>...>(args...), {}, site).second;
  };
}

}  // namespace gradatim
