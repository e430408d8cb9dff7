#include <gradatim/autodiff.h>

#include "autodiff/convolution_vjp.h"
#include "autodiff/grouped_product_vjp.h"
#include "autodiff/linalg_vjp.h"
#include "autodiff/regions.h"
#include "ir/grouped_product.h"
#include "tensor/composite.h"
#include "tensor/graph_importer.h"

namespace gradatim::detail {

std::vector<Tensor> composite_vjp(const Node& node, const std::vector<Tensor>& cotangents,
                                  const std::vector<bool>& wanted) {
  if (auto gradients = linalg::closed_form_vjp(node, cotangents)) return *std::move(gradients);
  if (node.attributes.text("name") == "convolution_grad")
    return convolution_grad_vjp(node, cotangents, wanted);
  if (ir::is_grouped_product(node.attributes.text("name")))
    return grouped_product_vjp(node, cotangents[0], wanted);
  const auto body = [&](const std::vector<Tensor>& operands) {
    const auto first_cotangent = operands.begin() + std::ssize(wanted);
    const std::vector<Tensor> inputs(operands.begin(), first_cotangent);
    std::vector<Tensor> targets;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) targets.push_back(inputs[i]);
    }
    return vjp(import_graph(node.body->graph, inputs), targets, {first_cotangent, operands.end()},
               {.allow_unused = true});
  };

  std::vector<Tensor> operands = node.inputs;
  operands.insert(operands.end(), cotangents.begin(), cotangents.end());
  ir::Attributes attributes = node.attributes;
  attributes.set("name", node.attributes.text("name") + "_grad");
  attributes.set("wanted", ir::Integers(wanted.begin(), wanted.end()));
  return scatter_to(
      wanted, record_composite(std::move(operands), std::move(attributes), body, node.body.get()));
}

}  // namespace gradatim::detail
