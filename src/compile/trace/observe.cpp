#include "compile/trace/observe.h"

#include <gradatim/ops.h>

#include <iostream>

#include "base/preview.h"
#include "tensor/primitives.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

Observation Observation::of(const Tensor& effect) {
  const Node& op = node_of(effect);
  return {op.kind, op.attributes.text("text"), op.inputs[0], op.origin};
}

void detail::observe(const Observation& observation) {
  const auto& [kind, text, value, origin] = observation;
  Context there = context();
  there.origin = origin;
  const ContextGuard guard(there);
  if (there.region != nullptr || compiler::is_compiling()) {
    Tracer* tracer =
        there.region != nullptr ? static_cast<Tracer*>(there.region) : Trace::current();
    tracer->add_effect(record(kind, {value}, {{"text", text}}));
  } else if (kind == ir::OpKind::print) {
    std::vector<std::byte> bytes(type_of(value).bytes());
    value.copy_to(bytes.data(), value.numel(), value.dtype());
    std::cerr << text << preview(value.dtype(), value.shape(), bytes.data()) << '\n';
  } else if (!value.item<bool>()) {
    throw Error(text + "\n  " + describe(origin), Error::Code::check_failed);
  }
}

void debug_print(std::string_view label, const Input& x) {
  const Call call("debug_print", x.site);
  node_of(x);  // Rejects an undefined tensor.
  observe({ir::OpKind::print, std::string(label) + ": ", x, context().origin});
}

void check(const Input& condition, std::string_view message) {
  const Call call("check", condition.site);
  if (condition.dtype() != DType::boolean) {
    reject("the condition is {}, but must be bool; compare it with something", describe(condition));
  }
  observe({ir::OpKind::check, "check failed: " + std::string(message), all(condition),
           context().origin});
}

}  // namespace gradatim
