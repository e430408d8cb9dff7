// Layers as a scan. Each is recorded as a pure module, which both proves that they are alike and
// gives the body.
#include <gradatim/checkpoint.h>
#include <gradatim/scan.h>

#include <algorithm>

#include "compile/trace/pure_calls.h"
#include "compile/trace/scan_body.h"
#include "compile/trace/stand_ins.h"
#include "tensor/leaves.h"
#include "tensor/outline.h"
#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

Leaves arguments_of(Invocation& call) {
  Leaves arguments("passed to scan_layers", /*keyed=*/true);
  call.walk_arguments(arguments);
  return arguments;
}

[[noreturn]] void reject_difference(Branch& first, Branch& other, std::size_t position) {
  const auto difference = Outline(any_tree(first), "").difference(Outline(any_tree(other), ""));
  if (!difference) reject("layers 0 and {} tie their weights differently; use a loop", position);
  const auto& [path, was, is] = *difference;
  reject("the layers must be alike, but {} is {} in layer 0 and {} in layer {}; use a loop",
         path.empty() ? "the module" : path, was, is, position);
}

std::shared_ptr<const PureRecording> common_recording(const PureCallee& callee,
                                                      std::span<Invocation* const> calls,
                                                      const std::vector<Leaves>& arguments) {
  const auto layer = [&](std::size_t i) -> Branch& { return *arguments[i].modules().front(); };
  std::shared_ptr<const PureRecording> recording;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    if (arguments[i].signature() != arguments[0].signature())
      reject_difference(layer(0), layer(i), i);
    std::shared_ptr<const PureRecording> own;
    Access::call_in_scope(
        layer(i), [&] { own = checked_recording(callee, *calls[i], arguments[i]); }, callee.site);
    if (!own) reject("layer {} uses custom_vjp, or takes a gradient for an input; use a loop", i);
    if (i == 0) recording = own;
    if (const auto change = own == recording ? std::nullopt : recording->difference(*own)) {
      reject("the layers must be alike, but in layer {} {}; use a loop", i, *change);
    }
  }
  return recording;
}

}  // namespace

void run_layers(const PureCallee& callee, const AnyTree& carry,
                std::span<Invocation* const> calls) {
  const Call call("scan_layers", callee.site);
  std::vector<Leaves> arguments;
  for (Invocation* layer : calls) arguments.push_back(arguments_of(*layer));
  const std::shared_ptr<const PureRecording> recording = common_recording(callee, calls, arguments);
  Leaves given("the carry of scan_layers", /*keyed=*/true);
  carry(given);
  if (given.signature() != recording->result_signature) {
    reject("a layer must return what it takes first, with the same shapes and dtypes; use a loop");
  }

  // A tensor that is the same for all layers, as the other arguments are, is captured.
  std::vector<Tensor> operands = arguments[0].tensors();
  std::vector<Tensor> stacks(operands.size());
  const std::size_t first_shared = arguments[0].places().size();
  for (std::size_t i = first_shared; i < operands.size(); ++i) {
    std::vector<Tensor> parts;
    for (const Leaves& layer : arguments) parts.push_back(layer.shared()[i - first_shared]);
    if (std::ranges::count(parts, id_of(parts[0]), id_of) == std::ssize(parts)) continue;
    stacks[i] = record(ir::OpKind::stack, std::move(parts));
  }

  ScanBody body(std::ssize(calls), /*reverse=*/false);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i < given.places().size()) operands[i] = body.add_carry(operands[i]);
    if (stacks[i].defined()) operands[i] = body.add_xs(stacks[i]);
  }
  const auto step = [&] { return detail::apply(*recording, std::exchange(operands, {})); };
  const bool is_checkpointed = arguments[0].modules().front()->is_checkpointed();
  std::vector<Tensor> next = is_checkpointed ? checkpoint(step, callee.site)() : step();
  std::vector<Tensor*> places;
  for (Tensor& x : next) places.push_back(&x);
  set_result(*calls[0], recording->result, body.finish(places, {}, {}));
}

}  // namespace gradatim::detail
