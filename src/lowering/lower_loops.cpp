#include "lowering/lower_loops.h"

#include <algorithm>
#include <array>

#include "backends/cpu/runtime/kernel_task.h"
#include "lowering/kernel.h"

namespace gradatim::codegen {
namespace {

using ir::OpKind;
using runtime::Loop;
using runtime::Loops;

// A call that does less than this mostly sets itself up.
constexpr std::int64_t kSmallCall = 256;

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

// How many of the tensors that move along both loops have neighbouring elements along the first.
int count_dense(const Loop& loop, const Loop& other, std::span<const View> tensors) {
  int count = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto size = static_cast<std::int64_t>(size_of(tensors[i].type.dtype));
    if (loop.strides[i] == size && other.strides[i] != 0) ++count;
  }
  return count;
}

// Chooses the kernel's two loops, with the vectors along memory.
runtime::KernelCall choose_loops(const Domain& domain, std::span<const View> tensors) {
  runtime::KernelCall call{.batch = loops_over(domain.shape, tensors),
                           .reduces = domain.axis.has_value()};
  if (domain.axis) {
    call.inner = call.batch[*domain.axis];
    call.batch.erase(call.batch.begin() + *domain.axis);
  }
  call.batch = runtime::coalesce(call.batch);
  if (!domain.axis) call.inner = runtime::take_innermost(call.batch, tensors.size());

  if (domain.axis && !call.batch.empty()) {
    const Loop& last = call.batch.back();
    call.vectors_on_outer =
        count_dense(last, call.inner, tensors) > count_dense(call.inner, last, tensors);
  }
  if (!call.vectors_on_outer && !call.batch.empty() &&
      call.batch.back().extent * call.inner.extent < kSmallCall) {
    const auto longest = std::ranges::max_element(call.batch, {}, &Loop::extent);
    std::rotate(longest, longest + 1, call.batch.end());
  }
  call.outer = runtime::take_innermost(call.batch, tensors.size());
  return call;
}

void add_call(ProgramBuilder& program, Kernel kernel, const Domain& domain,
              std::span<const View> tensors, std::string_view name, std::int64_t flops) {
  runtime::KernelCall call = choose_loops(domain, tensors);
  if (call.vectors_on_outer) {
    kernel.vectorize(Kernel::Vectors::outer, call.outer.strides);
  } else {
    kernel.vectorize(call.inner.extent == 1 ? Kernel::Vectors::none : Kernel::Vectors::inner,
                     call.inner.strides);
  }
  KernelSource source = loop_kernel_source(std::move(kernel), program.target());
  for (const View& view : tensors) call.tensors.push_back(view.address);
  if (program.inlines()) {
    const InlineCall inlined{std::move(source),
                             call.tensors,
                             call.batch,
                             {call.outer.extent, call.inner.extent, InlineCall::AllAddresses{},
                              call.outer.strides, call.inner.strides},
                             numel(domain.shape)};
    return program.add_inline({inlined}, ProgramBuilder::Work::kernel, name, tensors, flops);
  }
  call.kernel = program.add_kernel(std::move(source));
  const std::string label = std::string(name) + " (kernel " + std::to_string(call.kernel) + ")";
  program.add_task(std::make_unique<runtime::KernelTask>(std::move(call), program.threads()),
                   ProgramBuilder::Work::kernel, label, tensors, flops);
}

// Turns a fusion's body into a kernel and the tensors to call it with.
class BodyReader {
 public:
  BodyReader(const ir::Graph& body, std::span<const View> operands)
      : body_(body),
        operands_(operands),
        domain_(domain_of(body)),
        nodes_(body.value_count(), -1) {}

  void lower(ProgramBuilder& program, std::span<const View> results) {
    std::int64_t flops = 0;
    for (const ir::Op& op : body_.ops()) {
      nodes_[op.result()] = read(op);
      const ir::OpClass op_class = info(op.kind).op_class;
      if (op_class == ir::OpClass::pointwise || op_class == ir::OpClass::reduction) {
        flops += body_.type(op.operands[0]).numel();
      }
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      kernel_.store(nodes_[body_.outputs()[i]], add_tensor(results[i]));
    }
    add_call(program, std::move(kernel_), domain_, tensors_, "fusion", flops);
  }

 private:
  int add_tensor(View view) {
    tensors_.push_back(std::move(view));
    return static_cast<int>(tensors_.size()) - 1;
  }

  bool is_per_row(ir::Value value) const { return body_.type(value).shape != domain_.shape; }

  const View& view_of(ir::Value input) const {
    return operands_[std::ranges::find(body_.inputs(), input) - body_.inputs().begin()];
  }

  Kernel::NodeId node_of(ir::Value value) {
    if (nodes_[value] < 0) {
      nodes_[value] =
          kernel_.load(add_tensor(view_of(value)), body_.type(value).dtype, is_per_row(value));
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
      const View& key = view_of(op.operands[0]);
      const int tensor = add_tensor({key.address, {DType::i64, shape}, Strides(shape.size())});
      const bool is_part = op.operands.size() > 1;
      return kernel_.random(
          tensor, is_part ? node_of(op.operands[1]) : counter(contiguous_strides(shape)), dtype);
    }
    std::vector<Kernel::NodeId> operands;
    operands.reserve(op.operands.size());
    for (const ir::Value operand : op.operands) operands.push_back(node_of(operand));
    return op.kind == OpKind::convert ? kernel_.convert(operands[0], dtype)
                                      : kernel_.apply(op.kind, std::move(operands));
  }

  const ir::Graph& body_;
  std::span<const View> operands_;
  Domain domain_;
  Kernel kernel_;
  std::vector<View> tensors_;
  std::vector<Kernel::NodeId> nodes_;
};

}  // namespace

void lower_fusion(ProgramBuilder& program, const ir::Graph& body, std::span<const View> operands,
                  std::span<const View> results) {
  BodyReader(body, operands).lower(program, results);
}

void lower_copy(ProgramBuilder& program, const View& from, const View& to) {
  if (to.type.numel() == 0 || from.coincides_with(to)) return;
  Kernel kernel;
  kernel.store(kernel.load(0, from.type.dtype), 1);
  add_call(program, std::move(kernel), {to.type.shape}, std::array{from, to}, "copy", 0);
}

View lower_copy(ProgramBuilder& program, const View& from) {
  View copy = program.temporary(from.type);
  lower_copy(program, from, copy);
  return copy;
}

void lower_sum(ProgramBuilder& program, const View& from, int axis, const View& to) {
  Kernel kernel;
  kernel.store(kernel.apply(OpKind::reduce_sum, {kernel.load(0, from.type.dtype)}), 1);
  add_call(program, std::move(kernel), {from.type.shape, axis}, std::array{from, to}, "sum",
           from.type.numel());
}

}  // namespace gradatim::codegen
