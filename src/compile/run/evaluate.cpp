// The public ways to read a value.
#include <algorithm>
#include <ostream>

#include "base/preview.h"
#include "base/threads.h"
#include "compile/run/compute.h"
#include "tensor/primitives.h"
#include "tensor/region.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

namespace {

std::vector<StoragePtr> read(const std::vector<Tensor>& xs) {
  if (const Region* region = context().region) {
    region->refuse("reads a value; return it instead, or use where, check or debug_print");
  }
  Trace* trace = Trace::current();
  if (trace == nullptr) return compute(xs, {.threads = default_threads()});
  trace->add_break("a value is read");
  return compute(xs, trace->options().compile);
}

}  // namespace

void Tensor::copy_to(void* out, std::size_t count, DType dtype, Site site) const {
  const Call call("read", site);
  if (std::cmp_not_equal(count, numel())) {
    reject("{} has {} elements, but {} were asked for", describe(*this), numel(), count);
  }
  const StoragePtr data = read({converted(*this, dtype)})[0];
  std::copy_n(data->data(), data->size(), static_cast<std::byte*>(out));
}

std::vector<Tensor> evaluate(const std::vector<Tensor>& xs, Site site) {
  const Call call("evaluate", site);
  const std::vector<StoragePtr> data = read(xs);
  std::vector<Tensor> values;
  values.reserve(xs.size());
  for (std::size_t i = 0; i < xs.size(); ++i) {
    values.push_back(make_leaf(type_of(xs[i]), data[i]->owned() ? data[i] : copy_of(*data[i])));
  }
  return values;
}

Tensor evaluate(const Input& x) { return evaluate(std::vector<Tensor>{x}, x.site)[0]; }

std::ostream& operator<<(std::ostream& out, const Input& x) {
  if (!x.defined()) return out << "undefined";
  const Call call("print", x.site);
  return out << preview(x.dtype(), x.shape(), read({x})[0]->data());
}

}  // namespace gradatim
