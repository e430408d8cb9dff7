// Functions that run inside or outside the graph.
#include <gradatim/compiler.h>

#include "base/version.h"
#include "compile/compute.h"
#include "tensor/region.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

namespace {

class OutsideGraph {
 public:
  explicit OutsideGraph(Trace& trace) : trace_(trace) { trace_.outside_graph = true; }
  OutsideGraph(const OutsideGraph&) = delete;
  OutsideGraph& operator=(const OutsideGraph&) = delete;
  ~OutsideGraph() { trace_.outside_graph = false; }

 private:
  Trace& trace_;
};

// A disabled function may return any type. This finds the tensors in those that can be walked.
class TensorFinder final : public TreeWalker {
 public:
  std::vector<Tensor> found;

 private:
  void on_tensor(Tensor& x, bool is_own) override {
    if (is_own && x.defined()) found.push_back(x);
  }
  void on_opaque(const std::type_info& /*type*/) override {}
};

}  // namespace

bool compiler::is_compiling() {
  const Trace* trace = Trace::current();
  return trace != nullptr && !trace->outside_graph;
}

void detail::call_outside_graph(Invocation& invocation, const Site& site) {
  {
    const Call call("", site);
    if (const Region* region = context().region) region->refuse("calls a disabled function");
    if (compiler::is_compiling()) Trace::current()->add_break("a disabled function is called");
  }
  if (!compiler::is_compiling()) return invocation.call();

  Trace& trace = *Trace::current();
  const OutsideGraph outside(trace);
  invocation.call();
  TensorFinder results;
  invocation.walk_result(results);
  compute(results.found, trace.options().compile);
}

bool detail::has_reached_version(std::string_view minimum, const Site& site) {
  if (minimum.empty()) return true;
  const Call call("enable", site);
  const auto numbers = parse_version(minimum);
  if (!numbers) reject("min_version is {:?}, but must be numbers and dots, as in 2.10", minimum);
  return *parse_version(version()) >= *numbers;
}

}  // namespace gradatim
