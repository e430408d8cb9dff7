// The stores of a GPU's graph to inputs that lie on the host, such as an optimizer's step count.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

struct HostStores {
  // Has the same inputs, and stores to none on the host. After its outputs come the new values of
  // the `downloaded` inputs.
  ir::Graph device;
  std::vector<std::size_t> downloaded;
  // Takes the inputs that lie on the host, and makes the other stores. It cannot fail.
  ir::Graph host;
};

// The host computes each new value that needs nothing of the device, and so need not wait for it.
// With %n and %last on the host,
//
//   graph(%w: f32[], %n: f32[], %last: f32[]) {
//     %m = exp %n; %v = div %w, %m; store %w, %v; store %n, %m; store %last, %v; return }
//
// becomes
//
//   graph(%w: f32[], %n: f32[], %last: f32[]) {
//     %m = exp %n; %v = div %w, %m; store %w, %v; return %v }
//
// on the device, and on the host
//
//   graph(%n: f32[], %last: f32[]) { %m = exp %n; store %n, %m; return }
[[nodiscard]] HostStores split_host_stores(const ir::Graph& graph,
                                           const std::vector<bool>& is_on_host);

}  // namespace gradatim::passes
