#include "passes/sums.h"

#include "passes/rewriter.h"

namespace gradatim::passes {

std::vector<ir::Value> summed_terms(const ir::Scan& scan) {
  const ir::Graph& body = scan.graph();
  const std::vector<int> uses = count_uses(body);
  std::vector<ir::Value> terms(scan.operands.carries.size(), ir::kNoValue);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const ir::Value total = body.inputs()[i];
    const ir::Value next = body.outputs()[i];
    const ir::Op* op = body.producer(next);
    if (op == nullptr || op->kind != ir::OpKind::add || uses[total] != 1 || uses[next] != 1)
      continue;
    if (op->operands[0] == total) terms[i] = op->operands[1];
    if (op->operands[1] == total) terms[i] = op->operands[0];
  }
  return terms;
}

}  // namespace gradatim::passes
