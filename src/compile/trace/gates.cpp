// Functions that run inside or outside the graph.
#include <gradatim/compiler.h>

#include "base/version.h"
#include "tensor/region.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

bool compiler::is_compiling() {
  const Trace* trace = Trace::current();
  return trace != nullptr && !trace->outside_graph;
}

Gate::Gate(bool enabled, const Site& site) {
  if (enabled) return;
  const Call call("", site);
  if (const Region* region = context().region) region->refuse("calls a disabled function");
  if (!compiler::is_compiling()) return;
  Trace::current()->add_break("a disabled function is called");
  Trace::current()->outside_graph = has_left_ = true;
}

Gate::~Gate() {
  if (has_left_) Trace::current()->outside_graph = false;
}

void Gate::on_tensor(Tensor& x, bool is_own) {
  if (is_own && x.defined()) found_.push_back(x);
}

void Gate::compute_found() { Trace::current()->options().compute(found_); }

bool detail::has_reached_version(std::string_view minimum, const Site& site) {
  if (minimum.empty()) return true;
  const Call call("enable", site);
  const auto numbers = parse_version(minimum);
  if (!numbers) reject("min_version is {:?}, but must be numbers and dots, as in 2.10", minimum);
  return *parse_version(version()) >= *numbers;
}

}  // namespace gradatim
