#include "lowering/lower_scan.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/scan.h"
#include "lowering/lowering.h"

namespace gradatim::lowering {
namespace {

bool is_marked(const ir::Op& op, std::string_view name) {
  return op.attributes.find(name) != nullptr;
}

// Builds a Repeat command, and the list of its body.
class RepeatBuilder {
 public:
  RepeatBuilder(CommandBuilder& outer, const ir::Op& op, std::int64_t rounds, Repeat::Order order)
      : outer_(outer),
        op_(op),
        repeat_{.body = std::make_shared<CommandList>(CommandList{outer.list().alignment}),
                .rounds = rounds,
                .order = order},
        body_(*repeat_.body) {
    body_.set_origin(op.origin);
  }

  // An input of the body that is laid out like `first`, its tensor in round 0.
  View bind(const View& first, Repeat::Binding binding) {
    Buffer buffer{.space = Buffer::Space::input,
                  .at = std::ssize(repeat_.bindings),
                  .alignment = binding.step};
    for (const View& tensor : binding.tensors) {
      buffer.alignment = std::gcd(buffer.alignment, outer_.list().alignment_of(tensor));
      buffer.is_guarded |= outer_.list().buffers[tensor.address.buffer].is_guarded;
    }
    repeat_.bindings.push_back(std::move(binding));
    View view = body_.add_buffer(buffer, first.type);
    view.strides = first.strides;
    return view;
  }

  View bind(const View& fixed) { return bind(fixed, {{fixed}}); }

  // Every round reads it, so if it is transposed and fits the cache it is put in order first.
  View bind_const(const View& x) {
    const ir::Attribute* cached = op_.attributes.find("cached_bytes");
    const bool is_transposed = x.type.rank() > 1 && x.type.shape.back() > 1 &&
                               x.strides.back() != x.element_bytes() &&
                               x.distinct_bytes() == x.type.bytes();
    const bool fits = cached != nullptr && x.type.bytes() <= std::get<std::int64_t>(*cached);
    return bind(is_transposed && fits ? outer_.copied(x) : x);
  }

  // Each returns a temporary of the body that stands for one of its inputs or outputs.
  View copied_in(const View& input) { return body_.copied(input); }
  View copied_out(const View& output) {
    return late_copies_.emplace_back(body_.temporary(output.type), output).first;
  }

  void finish(const ir::Graph& graph, Ports ports, std::optional<int> rank, bool is_native,
              std::string name) && {
    ports.guards_inputs = false;
    lower_into(body_, graph, std::move(ports), rank);
    for (const auto& [from, to] : late_copies_) body_.copy(from, to);
    std::int64_t flops = 0;
    for (const Command& command : repeat_.body->commands) flops += command.flops * repeat_.rounds;
    repeat_.is_native = is_native;
    outer_.add(std::move(repeat_), std::move(name), flops);
  }

 private:
  CommandBuilder& outer_;
  const ir::Op& op_;
  Repeat repeat_;
  CommandBuilder body_;
  std::vector<std::pair<View, View>> late_copies_;
};

// To the body, a carry is state.
ir::Graph storing_carries(const ir::Scan& scan) {
  ir::Graph body = scan.graph();
  const ir::ScanOutputs outputs = scan.outputs();
  for (std::size_t i = 0; i < outputs.carries.size(); ++i) {
    body.add({ir::OpKind::store, {body.inputs()[i], outputs.carries[i]}, {}, scan.origin});
  }
  body.set_outputs(outputs.ys);
  return body;
}

}  // namespace

void lower_scan(CommandBuilder& out, const ir::Op& op, const ScanViews& views,
                std::optional<int> rank) {
  const ir::Scan scan = ir::Scan::of(op);
  RepeatBuilder loop(out, op, scan.length,
                     scan.reverse ? Repeat::Order::reverse : Repeat::Order::forward);
  const auto by_step = [&](const View& steps) {
    return loop.bind(steps.row(0), {{steps}, steps.strides[0]});
  };
  // One kernel can step through a tensor, but not through a list of them.
  bool is_native = is_marked(op, "native");
  const bool is_on_chip = is_marked(op, "on_chip");
  const bool is_staged = is_marked(op, "staged");
  Ports ports;
  std::vector<View> carries = views.carries;
  for (View& carry : carries) {
    if (is_on_chip) carry = out.copied(carry);
    ports.inputs.push_back(loop.bind(carry));
  }
  for (const auto& xs : views.xs) {
    const auto* listed = std::get_if<std::vector<View>>(&xs);
    is_native &= listed == nullptr;
    const View x =
        listed != nullptr ? loop.bind(listed->front(), {*listed}) : by_step(std::get<View>(xs));
    ports.inputs.push_back(is_staged ? loop.copied_in(x) : x);
  }
  for (const View& fixed : views.consts) ports.inputs.push_back(loop.bind_const(fixed));
  for (const View& ys : views.ys) {
    const View y = by_step(ys);
    ports.outputs.push_back(is_on_chip || is_staged ? loop.copied_out(y) : y);
  }
  std::move(loop).finish(
      storing_carries(scan), std::move(ports), rank, is_native,
      fmt::format("{} of {} steps", is_native ? "native loop" : "scan", scan.length));
  for (std::size_t i = 0; i < carries.size(); ++i) out.copy(carries[i], views.carries[i]);
}

void lower_parallel(CommandBuilder& out, const ir::Op& op, std::span<const View> operands,
                    std::span<const View> results, std::optional<int> rank) {
  const std::int64_t parts = op.attributes.integer("parts");
  RepeatBuilder loop(out, op, parts, Repeat::Order::parallel);
  const auto by_part = [&](const View& whole, std::int64_t axis) {
    if (axis < 0) return loop.bind_const(whole);
    const std::int64_t share = whole.type.shape[axis] / parts;
    return loop.bind(whole.sliced(axis, 0, share, 1), {{whole}, share * whole.strides[axis]});
  };
  Ports ports;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    ports.inputs.push_back(by_part(operands[i], op.attributes.integers("operand_axes")[i]));
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    ports.outputs.push_back(by_part(results[i], op.attributes.integers("result_axes")[i]));
  }
  std::move(loop).finish(op.body->graph, std::move(ports), rank, is_marked(op, "on_chip"),
                         "scan by rows");
}

}  // namespace gradatim::lowering
