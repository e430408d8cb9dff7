// Recording a graph on placeholders. Python holds tensors for as long as it likes, so escapes are
// not checked: one that has escaped from a body shows when the graph is made.
#include <gradatim/checkpoint.h>
#include <gradatim/compiler.h>
#include <gradatim/pure.h>

#include "autodiff/backward.h"
#include "autodiff/flow.h"
#include "base/float_mode.h"
#include "compile/trace/observe.h"
#include "compile/trace/scan_body.h"
#include "ir/interpreter.h"
#include "passes/core/cost.h"
#include "python/bindings.h"
#include "tensor/capture.h"
#include "tensor/random.h"
#include "tensor/trace.h"

namespace gradatim::python {
namespace {

using namespace detail;
using Function = std::function<Tensors(const Tensors&)>;

void stop_checking_escapes() { std::exchange(context().escape_checker, nullptr)->forget(); }

// A snapshot rather than a leaf, so that a body treats it as an outside value even if it was made
// inside.
Tensor placeholder(DType dtype, const Shape& shape) {
  const ContextGuard guard({.origin = context().origin});
  check_shape(shape);
  return make_snapshot(next_id(), {dtype, shape}, nullptr);
}

// `body` gets the placeholder for the first random key.
void record(const std::function<void(const Tensor& key)>& body) {
  const ContextGuard guard(Context{});
  const auto counter = std::make_shared<Slot>();
  counter->current = placeholder(DType::i64, {});
  const GeneratorGuard generator(counter);
  Trace trace({.fullgraph = true});
  stop_checking_escapes();
  body(Tensor(counter->current));
}

// Nothing if no number was drawn.
std::optional<Tensor> next_random_key() {
  if (Trace::current()->changes().empty()) return std::nullopt;
  return generator().value();
}

void set_random_key(const Tensor& key) { generator() = key; }

void locate(std::string_view scope, std::string_view file, int line, bool is_update) {
  // A backward pass may call Python.
  const Phase phase = context().origin.phase == Phase::backward ? Phase::backward : Phase::forward;
  context().origin = {ir::intern(scope), ir::intern(file), line, is_update ? Phase::update : phase};
  context().user_line = true;
}

std::vector<Id> ids_of(const Tensors& tensors) {
  std::vector<Id> ids;
  for (const Tensor& x : tensors) ids.push_back(id_of(x));
  return ids;
}

// Nothing for a tensor that the outputs do not depend on.
std::vector<std::optional<Tensor>> gradients(const Tensors& outputs, const Tensors& xs,
                                             const Tensors& cotangents) {
  Context backward = context();
  backward.op = "grad";
  backward.origin.phase = Phase::backward;
  const ContextGuard guard(backward);
  const Backward walk(outputs, cotangents, ids_of(xs));
  std::vector<std::optional<Tensor>> found;
  for (const Tensor& x : xs) {
    const Tensor gradient = walk.gradient(id_of(x));
    found.push_back(gradient.defined() ? std::optional(gradient) : std::nullopt);
  }
  return found;
}

// The positions of the `xs` that a gradient of `y` may reach.
std::vector<std::size_t> gradient_sources(const Tensor& y, const Tensors& xs) {
  const Ancestry reach = gradient_reach({y}, 0);
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (reach.position(node_of(xs[i])) >= 0) positions.push_back(i);
  }
  return positions;
}

bool has_gradient(const Tensor& y, const Tensors& xs) { return !gradient_sources(y, xs).empty(); }

// `step` gets the carries and then the xs, and returns the carries and then the ys.
Tensors scan(const Function& step, const Tensors& carries, const Tensors& xs, std::int64_t length,
             bool reverse) {
  ScanBody body(length, reverse);
  stop_checking_escapes();
  Tensors given;
  for (const Tensor& carry : carries) given.push_back(body.add_carry(carry));
  for (const Tensor& x : xs) given.push_back(body.add_xs(x));

  Tensors returned = step(given);
  std::vector<Tensor*> next;
  std::vector<Tensor*> ys;
  for (Tensor& x : returned) (next.size() < carries.size() ? next : ys).push_back(&x);
  return body.finish(next, ys, {});
}

// One body, which is recorded by the function of its first call.
class Pure {
 public:
  Tensors call(const Function& function, const Tensors& operands) const {
    const auto body = [&](const Tensors& given) {
      stop_checking_escapes();
      return function(given);
    };
    InvocationOf<decltype(body), const Tensors&> invocation(body, operands);
    call_pure({.type = typeid(Pure), .identity = identity_, .is_module = true}, invocation);
    return invocation.take_result();
  }

 private:
  std::uint64_t identity_ = new_identity();
};

Graph make_graph(const Tensors& inputs, const Tensors& outputs,
                 const std::vector<std::pair<Tensor, Tensor>>& stores) {
  Tape::Request request{
      .inputs = inputs, .outputs = outputs, .effects = Trace::current()->effects()};
  for (const auto& [input, value] : stores)
    request.stores.push_back({input, value, node_of(value).origin});
  const Tape tape(std::move(request));
  if (tape.inputs().size() > inputs.size()) {
    const ContextGuard guard({.origin = node_of(tape.inputs().back()).origin});
    reject("a tensor from inside a scan or a pure function is used outside it; return it instead");
  }
  return Graph(tape.graph());
}

// The graph behind one value, without the effects recorded so far; the positions of its inputs
// among the candidates; and roughly how long it takes. Nothing if it needs any other input.
std::optional<std::tuple<Graph, std::vector<std::size_t>, double>> make_probe(
    const Tensor& value, const Tensors& candidates) {
  const Tape tape({.outputs = {value}});
  const std::vector<Id> ids = ids_of(candidates);
  std::vector<std::size_t> positions;
  for (const Tensor& input : tape.inputs()) {
    const auto found = std::ranges::find(ids, id_of(input));
    if (found == ids.end()) return std::nullopt;
    positions.push_back(static_cast<std::size_t>(found - ids.begin()));
  }
  ir::Graph graph = tape.graph();
  const double seconds = passes::estimate_seconds(graph);
  return std::tuple{Graph(std::move(graph)), std::move(positions), seconds};
}

// How far the recording has come: the numbers of its next effect and its next node.
using Bookmark = std::tuple<std::size_t, Id>;
Bookmark bookmark() { return {Trace::current()->effects().size(), next_id()}; }

// The ops from `inputs` to `outputs`, and the effects since `start`, for `repeat` to record again.
// Nothing if they need any other input, or an earlier op: even a constant may differ next time.
std::optional<Graph> make_excerpt(const Tensors& inputs, const Tensors& outputs, Bookmark start) {
  const auto [first_effect, first_node] = start;
  const std::span effects = std::span(Trace::current()->effects()).subspan(first_effect);
  const Tape tape({.inputs = inputs,
                   .outputs = outputs,
                   .effects = {effects.begin(), effects.end()},
                   .first_node = first_node});
  if (tape.inputs().size() > inputs.size()) return std::nullopt;
  return Graph(tape.graph());
}

// No gradient can be taken through the results.
Tensors repeat(const Graph& excerpt, const Tensors& inputs) {
  return GraphImporter::import(*excerpt.step.graph, inputs, [](const ir::Op& op, Tensors operands) {
    if (!is_effect(op.kind)) return GraphImporter::copy(op, std::move(operands));
    observe({op.kind, op.attributes.text("text"), operands[0], op.origin});
    return Tensors();
  });
}

// Runs a graph with one output, on the host, with nothing to compile.
void interpret(const Graph& graph, const std::vector<Array>& inputs, const Array& output) {
  const DefaultFloatMode float_mode;
  std::vector<ir::Array> values;
  for (const CallersTensor& input : memory_of(inputs, "input"))
    values.push_back({input.type, {input.bytes.begin(), input.bytes.end()}});
  const ir::Graph& ops = *graph.step.graph;
  const auto type_of_input = [&](ir::Value input) { return ops.type(input); };
  if (!std::ranges::equal(values, ops.inputs(), {}, &ir::Array::type, type_of_input))
    reject("a tensor has another shape or dtype than when it was captured");
  const std::vector<ir::Array> results = ir::interpret(ops, values);
  std::ranges::copy(results.at(0).bytes, memory_of({output}, "output")[0].bytes.begin());
}

}  // namespace

void bind_recording(nb::module_& module) {
  nb::class_<Pure>(module, "Pure").def(nb::init<>()).def("call", &Pure::call);
  module.def("record", record).def("placeholder", placeholder).def("locate", locate);
  module.def("next_random_key", next_random_key).def("make_graph", make_graph);
  module.def("gradients", gradients).def("has_gradient", has_gradient).def("scan", scan);
  module.def("gradient_sources", gradient_sources).def("set_random_key", set_random_key);
  module.def("make_probe", make_probe).def("interpret", interpret);
  module.def("bookmark", bookmark).def("make_excerpt", make_excerpt).def("repeat", repeat);
  module.def("checkpoint",
             [](const std::function<Tensors()>& function) { return checkpoint(function)(); });
  module.def("check",
             [](const Tensor& condition, std::string_view message) { check(condition, message); });
}

}  // namespace gradatim::python
