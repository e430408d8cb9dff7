#include "backends/cpu/passes/images.h"

#include <algorithm>
#include <map>

#include "backends/cpu/passes/channels_last.h"
#include "backends/cpu/runtime/convolution_tasks.h"
#include "backends/cpu/runtime/dnnl_microkernel.h"
#include "ir/images.h"
#include "passes/core/rewriter.h"
#include "passes/simplify/dead_code.h"
#include "passes/simplify/half_products.h"

namespace gradatim::cpu {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

bool is_image_op(const Op& op) { return ir::is_window_composite(op) || ir::is_resampling(op); }

bool only_mixes_channels(const Op& op) {
  const ir::Attributes& a = op.attributes;
  return ir::is_convolution(op) && a.integer("groups") == 1 &&
         a.integers("window") == Shape{1, 1} && a.integers("stride") == Shape{1, 1} &&
         a.integers("padding") == Shape{0, 0};
}

class KernelSelector {
 public:
  explicit KernelSelector(const ir::Graph& graph) : graph_(graph), out_(graph) {}

  ir::Graph run() && {
    for (const Op& op : graph_.ops()) {
      if (only_mixes_channels(op)) {
        out_.bind(op, add_products(op));
      } else if (is_image_op(op)) {
        out_.replace(op, with_kernel_operands(op));
      } else {
        out_.keep(op);
      }
    }
    return out_.finish();
  }

 private:
  Value stored(const Op& op, std::size_t operand) const {
    return passes::before_widening(graph_, op.operands[operand]);
  }

  std::vector<Value> add_products(const Op& op) {
    passes::Builder out(out_.graph(), op.origin);
    const Shape& filters = graph_.type(op.operands[1]).shape;
    const Value x = out_[stored(op, 0)];
    const Value weight = out.reshape(out_[stored(op, 1)], {filters[0], filters[1]});
    const auto product = [&](Value a, Value b, std::string spec) {
      return out.add(OpKind::contract, {a, b}, {{"spec", std::move(spec)}});
    };
    const auto image = [&](Value pixels) {
      return out.add(OpKind::transpose, {pixels}, {{"order", ir::Integers{0, 3, 1, 2}}});
    };
    if (!ir::is_gradient(op.attributes)) return {image(product(x, weight, "nihw,oi->nhwo"))};

    const Value d_y = out_[stored(op, 2)];
    const ir::Integers& wanted = op.attributes.integers("wanted");
    std::vector<Value> gradients;
    if (wanted[0] != 0) gradients.push_back(image(product(d_y, weight, "nohw,oi->nhwi")));
    if (wanted[1] != 0) gradients.push_back(out.reshape(product(d_y, x, "nohw,nihw->oi"), filters));
    return gradients;
  }

  bool can_read_bf16(const Op& op) const {
    if (!ir::is_convolution(op)) return false;
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      if (ir::is_read(op.attributes, i) && graph_.type(stored(op, i)).dtype != DType::bf16)
        return false;
    }
    const Shape& weight = graph_.type(op.operands[1]).shape;
    const std::int64_t groups = op.attributes.integer("groups");
    // oneDNN takes channels in pairs. It fills an odd one up from the next pixel, times zero, which
    // would let a NaN there through.
    const bool has_pairs = weight[0] / groups % 2 == 0 && weight[1] % 2 == 0;
    return is_depthwise(weight, groups) || (has_pairs && has_bf16_products());
  }

  Op with_kernel_operands(const Op& old) {
    Op op = out_.translate(old);
    const bool narrows = can_read_bf16(old);
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      if (!ir::is_read(op.attributes, i)) {
        op.operands[i] =
            passes::Builder(out_.graph(), op.origin).zeros(graph_.type(old.operands[i]));
      } else if (narrows) {
        op.operands[i] = out_[stored(old, i)];
      }
    }
    if (narrows) op.body = widening_body(op);
    return op;
  }

  // The op's body, with a conversion for each operand that has been narrowed.
  ir::BodyPtr widening_body(const Op& op) {
    ir::BodyPtr& body = widening_bodies_[op.body->hash];
    if (body) return body;
    const ir::Graph& wide = op.body->graph;
    ir::Graph narrow;
    std::vector<Value> inputs;
    for (const Value operand : op.operands)
      inputs.push_back(narrow.add_input(out_.graph().type(operand)));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const DType dtype = wide.type(wide.inputs()[i]).dtype;
      if (narrow.type(inputs[i]).dtype != dtype)
        inputs[i] =
            passes::Builder(narrow, {}).add(OpKind::convert, {inputs[i]}, {{"dtype", dtype}});
    }
    narrow.set_outputs(passes::splice(narrow, wide, inputs));
    return body = ir::make_body(std::move(narrow));
  }

  const ir::Graph& graph_;
  passes::Rewriter out_;
  // By the hash of the wide body.
  std::map<Hash, ir::BodyPtr> widening_bodies_;
};

}  // namespace

bool has_image_kernel(const ir::Graph& graph, const Op& op) {
  if (!is_image_op(op) || graph.type(op.result()).dtype != DType::f32) return false;
  // The taps have no gradient in the kernel.
  return !ir::is_resampling(op) || !ir::is_gradient(op.attributes) ||
         op.attributes.integers("wanted") == ir::Integers{1, 0, 0};
}

ir::Graph prepare_images(const ir::Graph& graph) {
  if (!has_images(graph)) return graph;
  return passes::everywhere(
      [](const ir::Graph& g) {
        if (std::ranges::none_of(g.ops(), is_image_op)) return g;
        return passes::remove_dead_code(lay_out_channels_last(KernelSelector(g).run()));
      },
      graph);
}

}  // namespace gradatim::cpu
