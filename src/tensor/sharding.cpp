#include <gradatim/sharding.h>

#include "ir/marking.h"
#include "tensor/primitives.h"

namespace gradatim {

using namespace detail;

Tensor mark_sharding(const Input& x, const Mesh& mesh, const ShardingSpec& spec) {
  const Call call("mark_sharding", x.site);
  ir::Marking marking;
  for (const auto& [name, size] : mesh.axes) marking.mesh.push_back({name, size});
  for (const SplitOver& dimension : spec.dimensions) marking.spec.push_back(dimension.axes);
  marking.spec.resize(std::max(marking.spec.size(), x.shape().size()));
  // Before the names are joined into text, where a stray comma would mean something.
  try {
    marking.check(x.shape());
  } catch (const Error& error) {
    reject("{}", error.what());
  }
  return record(ir::OpKind::mark_sharding, {x}, marking.attributes());
}

}  // namespace gradatim
