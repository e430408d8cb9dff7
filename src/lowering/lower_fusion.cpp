#include "lowering/lower_fusion.h"

#include <algorithm>
#include <array>

namespace gradatim::lowering {
namespace {

using ir::OpKind;

// The elements that a kernel sweeps, and the axis of its rows if it has per-row values.
struct Domain {
  Shape shape;
  std::optional<int> axis;
};

Domain domain_of(const ir::Graph& body) {
  for (const ir::Op& op : body.ops()) {
    const bool reduces = info(op.kind).op_class == ir::OpClass::reduction;
    if (!reduces && op.kind != OpKind::broadcast) continue;
    const Shape& from = body.type(op.operands[0]).shape;
    const Shape& to = body.type(op.result()).shape;
    return {reduces ? from : to, std::ranges::mismatch(from, to).in1 - from.begin()};
  }
  return {body.type(body.outputs().front()).shape};
}

}  // namespace

// Turns a fusion's body into a kernel and the tensors to call it with.
class FusionLowering::BodyReader {
 public:
  explicit BodyReader(const ir::Graph& body)
      : body_(body), domain_(domain_of(body)), nodes_(body.value_count(), -1) {}

  Pattern read() && {
    std::int64_t flops = 0;
    for (const ir::Op& op : body_.ops()) {
      nodes_[op.result()] = read(op);
      const ir::OpClass op_class = info(op.kind).op_class;
      if (op_class == ir::OpClass::pointwise || op_class == ir::OpClass::reduction) {
        flops += body_.type(op.operands[0]).numel();
      }
    }
    for (const ir::Value output : body_.outputs()) kernel_.store(nodes_[output], add_tensor({}));
    return {{std::move(kernel_), domain_.shape, domain_.axis, std::move(tensors_)},
            std::move(operands_),
            flops};
  }

 private:
  int add_tensor(View view) {
    tensors_.push_back(std::move(view));
    return static_cast<int>(tensors_.size()) - 1;
  }

  // With `seen_as`, it is read through that view.
  int add_operand(ir::Value input, const std::optional<View>& seen_as = {}) {
    const std::size_t position = std::ranges::find(body_.inputs(), input) - body_.inputs().begin();
    operands_.push_back({add_tensor(seen_as.value_or(View{})), position, seen_as.has_value()});
    return operands_.back().tensor;
  }

  bool is_per_row(ir::Value value) const { return body_.type(value).shape != domain_.shape; }

  Kernel::NodeId node_of(ir::Value value) {
    if (nodes_[value] < 0) {
      nodes_[value] = kernel_.load(add_operand(value), body_.type(value).dtype, is_per_row(value));
    }
    return nodes_[value];
  }

  Kernel::NodeId read(const ir::Op& op) {
    const auto& [dtype, shape] = body_.type(op.result());
    const auto counter = [&](Strides strides) {
      return kernel_.counter(add_tensor(View::counter(shape, std::move(strides))),
                             is_per_row(op.result()));
    };
    if (op.kind == OpKind::iota) {
      Strides strides(shape.size());
      strides[op.attributes.integer("axis")] = 1;
      return counter(std::move(strides));
    }
    if (op.kind == OpKind::random) {
      const int tensor =
          add_operand(op.operands[0], View{{}, {DType::i64, shape}, Strides(shape.size())});
      const bool is_part = op.operands.size() > 1;
      return kernel_.random(
          tensor, is_part ? node_of(op.operands[1]) : counter(contiguous_strides(shape)), dtype);
    }
    Kernel::Operands operands;
    for (const ir::Value operand : op.operands) operands.push_back(node_of(operand));
    return op.kind == OpKind::convert ? kernel_.convert(operands[0], dtype)
                                      : kernel_.apply(op.kind, std::move(operands));
  }

  const ir::Graph& body_;
  std::vector<Pattern::Operand> operands_;
  Domain domain_;
  Kernel kernel_;
  std::vector<View> tensors_;
  std::vector<Kernel::NodeId> nodes_;
};

void FusionLowering::lower(CommandBuilder& out, const ir::Body& body,
                           std::span<const View* const> operands,
                           std::span<const View* const> results) {
  auto known = patterns_.find(body.hash);
  if (known == patterns_.end())
    known = patterns_.emplace(body.hash, BodyReader(body.graph).read()).first;
  const Pattern& pattern = known->second;

  LoopNest nest = pattern.nest;
  for (const auto& [tensor, position, gives_only_address] : pattern.operands) {
    if (gives_only_address) {
      nest.tensors[tensor].address = operands[position]->address;
    } else {
      nest.tensors[tensor] = *operands[position];
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i)
    nest.tensors[nest.kernel.stores()[i].tensor] = *results[i];
  out.add(std::move(nest), "fusion", pattern.flops);
}

}  // namespace gradatim::lowering
