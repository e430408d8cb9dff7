#include "fuzz/generate.h"

#include <gradatim/autodiff.h>
#include <gradatim/ops.h>

#include <map>

#include "fuzz/moves.h"

namespace gradatim::oracle {
namespace {

// The new value of each input that is stored to, by its position.
using Stores = std::map<int, Tensor>;

// The gradients of a random projection of `outputs`, for a few of the inputs.
std::vector<Tensor> gradients(Pool& pool, const std::vector<Tensor>& outputs) {
  std::vector<Tensor> xs;
  for (const Tensor& input : pool.inputs()) {
    if (is_floating(input.dtype()) && (xs.empty() || pool.chance(0.3))) xs.push_back(input);
  }
  std::vector<Tensor> ys;
  std::vector<Tensor> cotangents;
  for (const Tensor& y : outputs) {
    if (!is_floating(y.dtype())) continue;
    ys.push_back(y);
    cotangents.push_back(pool.chance(0.2) ? ones_like(y) : pool.input(y.dtype(), y.shape()));
  }
  return xs.empty() || ys.empty() ? std::vector<Tensor>()
                                  : vjp(ys, xs, cotangents, {.allow_unused = true});
}

// Favours the stores that go wrong if they are made in place too early.
void add_store(Pool& pool, Stores& stores) {
  const int target = pool.below(std::ssize(pool.inputs()));
  const Tensor x = pool.inputs()[target];
  const auto like_x = [&] { return pool.with_shape(x.dtype(), x.shape()); };
  const int axis = x.rank() > 0 ? pool.axis(x) : 0;
  Tensor value;
  switch (pool.below(x.rank() > 0 ? 8 : 4)) {
    case 0:
      value = pool.input(x.dtype(), x.shape());
      stores[static_cast<int>(pool.inputs().size()) - 1] = x;
      break;
    case 1: value = like_x(); break;
    case 2: value = as_number(x) - (0.5 * as_number(like_x())); break;
    case 3: value = as_number(x) + sum(pool.any()); break;
    case 4: value = reshape(permute(x, pool.permutation(x.rank())), x.shape()); break;
    case 5: value = as_number(x) + as_number(flip(x, axis)); break;
    case 6: value = as_number(x) - sum(x, axis, true); break;
    default: value = concat({slice(x, axis, 1, x.size(axis)), slice(like_x(), axis, 0, 1)}, axis);
  }
  pool.add(stores[target] = astype(value, x.dtype()));
}

Trial assemble(const Pool& pool, std::vector<Tensor> outputs, const Stores& stores) {
  const std::size_t output_count = outputs.size();
  for (const auto& [target, value] : stores) outputs.push_back(value);
  Trial trial = record(pool.inputs(), outputs);

  std::vector<ir::Value> values = trial.graph.outputs();
  std::size_t next = output_count;
  for (const auto& [target, value] : stores) {
    trial.graph.add({ir::OpKind::store, {trial.graph.inputs()[target], values[next++]}});
  }
  values.resize(output_count);
  trial.graph.set_outputs(std::move(values));
  return trial;
}

}  // namespace

Trial generate_trial(std::uint64_t seed) {
  manual_seed(seed);
  Pool pool(seed);
  for (int moves = 2 + pool.below(pool.chance(0.1) ? 24 : 9); moves > 0; --moves) {
    const Tensor x = random_move(pool);
    if (x.numel() <= 2 * pool.limit() && x.rank() <= 6) pool.add(x);
  }

  // These may be inputs, or repeat one another.
  std::vector outputs = {pool.tensors().back()};
  for (int more = pool.below(4); more > 0; --more) outputs.push_back(pool.pick(pool.tensors()));

  std::vector<Tensor> differentiated = outputs;
  for (int order = pool.pick({0, 0, 0, 0, 1, 1, 1, 1, 1, 2}); order > 0; --order) {
    differentiated = gradients(pool, differentiated);
    for (const Tensor& gradient : differentiated) pool.add(outputs.emplace_back(gradient));
  }

  Stores stores;
  while (pool.chance(0.35)) add_store(pool, stores);
  if (!stores.empty() && pool.chance(0.3)) outputs.push_back(pool.any());
  return assemble(pool, std::move(outputs), stores);
}

}  // namespace gradatim::oracle
