#include "tensor/composite.h"

#include <map>

#include "base/fork.h"
#include "tensor/capture.h"
#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

// A model uses a handful of bodies for each sequence length. Past this many, the cache starts over.
constexpr std::size_t kMaxBodies = 4096;

class BodyCache {
 public:
  ir::BodyPtr find(const Hash& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = bodies_.find(key);
    return found == bodies_.end() ? nullptr : found->second;
  }

  void add(const Hash& key, ir::BodyPtr body) {
    const std::scoped_lock lock(mutex_);
    if (bodies_.size() == kMaxBodies) bodies_.clear();
    bodies_.emplace(key, std::move(body));
  }

 private:
  Mutex mutex_;
  std::map<Hash, ir::BodyPtr> bodies_;
};

ir::BodyPtr record_body(const std::vector<Tensor>& operands, const BodyFunction& function) {
  // A body serves many callers, so it takes neither the origin nor the gradient mode of the first.
  const ContextGuard guard({.op = "composite"});
  std::vector<Tensor> inputs;
  inputs.reserve(operands.size());
  for (const Tensor& operand : operands) inputs.push_back(make_leaf(type_of(operand)));
  const std::vector<Tensor> outputs = function(inputs);
  return ir::make_body(capture(inputs, outputs));
}

}  // namespace

std::vector<Tensor> record_composite(std::vector<Tensor> operands, ir::Attributes attributes,
                                     const BodyFunction& body, const ir::Body* parent) {
  Hasher hasher;
  attributes.hash_into(hasher);
  hasher.add(parent != nullptr ? parent->hash : Hash{});
  for (const Tensor& operand : operands) {
    hasher.add(operand.dtype());
    hasher.add(operand.shape());
  }
  const Hash key = hasher.finish();

  static BodyCache cache;
  ir::BodyPtr recorded = cache.find(key);
  if (!recorded) {
    recorded = record_body(operands, body);
    cache.add(key, recorded);
  }
  return results_of(node_of(record(ir::OpKind::composite, std::move(operands),
                                   std::move(attributes), std::move(recorded))));
}

}  // namespace gradatim::detail
