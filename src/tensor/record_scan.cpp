#include "tensor/record_scan.h"

#include "ir/scan.h"
#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

std::vector<Tensor> in_a_row(std::vector<Tensor> first, const std::vector<Tensor>& second,
                             const std::vector<Tensor>& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

}  // namespace

std::vector<Tensor> record_scan(const ScanRecording& scan, Id first_node) {
  const auto& [length, reverse, carries, xs, consts, next_carries, ys, origin] = scan;
  if (next_carries.empty() && ys.empty()) return {};
  auto body = std::make_shared<const PureBody>(
      in_a_row(carries.placeholders, xs.placeholders, consts.placeholders),
      in_a_row(next_carries, ys, carries.placeholders), origin, first_node);
  std::vector<Tensor> operands = in_a_row(carries.operands, xs.operands, consts.operands);
  append_data(*body, operands);
  const Tensor op = record(
      ir::OpKind::scan, std::move(operands),
      ir::scan_attributes(length, reverse, next_carries.size(), xs.operands.size()), body->graph);
  node_of(op).pure_body = std::move(body);
  std::vector<Tensor> results = results_of(node_of(op));
  results.resize(next_carries.size() + ys.size());
  return results;
}

}  // namespace gradatim::detail
