#include "compile/trace/scan_body.h"

#include <gradatim/ops.h>

#include "compile/trace/observe.h"
#include "ir/scan.h"
#include "tensor/random.h"

namespace gradatim::detail {
namespace {

// What a check's condition is `all` of, if that has at most `most` elements. Reducing it after the
// loop keeps the rows of a batch apart, so that each thread can have its own.
Tensor before_reduction(const Tensor& condition, std::int64_t most) {
  const Node& node = node_of(condition);
  const bool reduces = node.role == Role::op &&
                       (node.kind == ir::OpKind::reduce_min || node.kind == ir::OpKind::reshape);
  return reduces && node.inputs[0].numel() <= most ? before_reduction(node.inputs[0], most)
                                                   : condition;
}

}  // namespace

ScanBody::ScanBody(std::int64_t length, bool reverse)
    : scan_{.length = length, .reverse = reverse, .origin = context().origin},
      region_(std::in_place, "the body of a scan", Region::Kind::scan) {}

Tensor ScanBody::add_carry(const Tensor& first) {
  scan_.carries.add(first, region_->add_argument(first));
  return scan_.carries.placeholders.back();
}

Tensor ScanBody::add_xs(const Tensor& xs) {
  scan_.xs.add(xs, make_leaf(ir::unstacked(type_of(xs))));
  return scan_.xs.placeholders.back();
}

// The first key of each step, as a plain loop would draw it.
Tensor ScanBody::keys(std::int64_t draws) const {
  const Tensor position = arange(scan_.length);
  const Tensor steps_before = scan_.reverse ? scan_.length - 1 - position : position;
  return next_key(draws * scan_.length) + steps_before * draws;
}

std::vector<Tensor> ScanBody::finish(const std::vector<Tensor*>& next_carries,
                                     const std::vector<Tensor*>& ys,
                                     std::vector<const Tensor*> known) {
  for (const auto* group : {&next_carries, &ys})
    known.insert(known.end(), group->begin(), group->end());
  for (const Bindings* group : {&scan_.carries, &scan_.xs}) {
    for (const Tensor& placeholder : group->placeholders) known.push_back(&placeholder);
  }
  region_->check_escapes(std::move(known));

  for (const Tensor* next : next_carries) scan_.next_carries.push_back(region_->admit(*next));
  for (const Tensor* y : ys) scan_.ys.push_back(region_->admit(*y));
  std::vector<Observation> observations;
  // A condition is stacked for every step, so it should be small beside the carries.
  std::int64_t carried = 0;
  for (const Tensor& carry : scan_.next_carries) carried += carry.numel();
  for (const Tensor& effect : region_->effects()) {
    const Observation& seen = observations.emplace_back(Observation::of(effect));
    scan_.ys.push_back(seen.kind == ir::OpKind::check ? before_reduction(seen.value, carried)
                                                      : seen.value);
  }
  for (const auto& [outside, placeholder] : region_->captures()) {
    scan_.consts.add(outside, placeholder);
  }
  const Tensor key = region_->key();
  const std::int64_t draws = region_->draws();
  region_.reset();

  if (draws > 0) scan_.xs.add(keys(draws), key);
  std::vector<Tensor> results = record_scan(scan_);
  auto observed = results.end() - std::ssize(observations);
  for (Observation& observation : observations) {
    observation.value = observation.kind == ir::OpKind::check ? all(*observed) : *observed;
    observe(observation);
    ++observed;
  }
  results.resize(next_carries.size() + ys.size());
  return results;
}

}  // namespace gradatim::detail
