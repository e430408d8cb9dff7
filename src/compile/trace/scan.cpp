#include <fmt/format.h>
#include <gradatim/scan.h>

#include "compile/trace/scan_body.h"
#include "tensor/leaves.h"
#include "tensor/outline.h"
#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

// Where the tensors are in one of the scan's trees.
Leaves leaves_of(const AnyTree& tree, std::string_view use) {
  Leaves leaves(use, /*keyed=*/true);
  tree(leaves);
  if (!leaves.shared().empty()) reject("a const tensor cannot be {}; hold it by value", use);
  return leaves;
}

std::int64_t length_of(const AnyTree& tree, const Leaves& xs, std::optional<std::int64_t> length) {
  if (length.value_or(0) < 0) reject("the length is {}, but must not be negative", *length);
  for (std::size_t i = 0; i < xs.places().size(); ++i) {
    const Tensor& x = *xs.places()[i];
    if (x.rank() > 0 && x.size(0) == length.value_or(x.size(0))) {
      length = x.size(0);
      continue;
    }
    reject("{} is {}, but must have a first axis of {}", Outline(tree, "xs").place_paths()[i],
           describe(x), length ? fmt::format("the scan's length, {}", *length) : "any length");
  }
  if (!length) reject("there are no xs to take the length from; give it as {{.length = n}}");
  return *length;
}

[[noreturn]] void reject_change(const AnyTree& before, const AnyTree& after) {
  const auto [path, was, is] = Outline(before, "carry")
                                   .difference(Outline(after, "carry"))
                                   .value_or(Outline::Difference{"carry", "one thing", "another"});
  reject(
      "{} goes into a step as {} and comes out as {}. Only the values of its tensors may change; "
      "start it with the shape and dtype that the step gives, and keep a changing number in a "
      "tensor",
      path, was, is);
}

}  // namespace

void run_scan(const AnyTree& carry, const AnyTree& xs, const std::function<ScanStep()>& step,
              const ScanOptions& options, Site site) {
  const Call call("scan", site);
  const Leaves given = leaves_of(carry, "the carry of a scan");
  const Leaves inputs = leaves_of(xs, "the xs of a scan");

  ScanBody body(length_of(xs, inputs, options.length), options.reverse);
  std::vector<const Tensor*> known;
  for (Tensor* place : given.places()) known.push_back(&(*place = body.add_carry(*place)));
  for (Tensor* place : inputs.places()) known.push_back(&(*place = body.add_xs(*place)));
  const ScanStep returned = step();

  context().op = "scan";
  const Leaves next = leaves_of(returned.carry, "the carry of a scan");
  const Leaves ys = leaves_of(returned.ys, "the ys of a scan");
  if (next.signature() != given.signature()) reject_change(carry, returned.carry);
  const std::vector<Tensor> results = body.finish(next.places(), ys.places(), std::move(known));
  Rebinder rebinder(results);
  returned.carry(rebinder);
  returned.ys(rebinder);
}

}  // namespace gradatim::detail
