// The public ways to read a value.
#include <gradatim/module_support.h>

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
  if (trace == nullptr) return compute(xs, default_threads());
  trace->add_break("a value is read");
  return trace->options().compute(xs);
}

StoragePtr read_as(DType dtype, const Tensor& x) {
  const StoragePtr data = current_data(x);
  if (x.dtype() == dtype || !data || data->memory() == nullptr)
    return read({converted(x, dtype)})[0];
  // The value is on its way to the host, so convert it there rather than build a GPU program.
  const Tensor copy = make_leaf(type_of(x), on_host(read({x})[0]));
  return compute(converted(copy, dtype), default_threads());
}

}  // namespace

void Tensor::copy_to(void* out, std::size_t count, DType dtype, Site site) const {
  const Call call("read", site);
  if (std::cmp_not_equal(count, numel())) {
    reject("{} has {} elements, but {} were asked for", describe(*this), numel(), count);
  }
  const StoragePtr data = read_as(dtype, *this);
  data->read(0, {static_cast<std::byte*>(out), data->size()});
}

std::vector<Tensor> evaluate(const std::vector<Tensor>& xs, Site site) {
  const Call call("evaluate", site);
  const std::vector<StoragePtr> data = read(xs);
  std::vector<Tensor> values;
  values.reserve(xs.size());
  for (std::size_t i = 0; i < xs.size(); ++i) {
    values.push_back(make_leaf(type_of(xs[i]),
                               data[i]->owned() ? data[i] : copy_of(*data[i], data[i]->memory())));
  }
  return values;
}

Tensor evaluate(const Input& x) { return evaluate(std::vector<Tensor>{x}, x.site)[0]; }

void detail::peek(const State& state, std::span<std::byte> out) {
  const Tensor& current = Access::slot(state)->current;
  const Trace* trace = Trace::current();
  const bool is_assigned_in_step =
      trace != nullptr && id_of(current) >= trace->first_node() && !current_data(current);
  compute(is_assigned_in_step ? trace->to_store(current) : current, /*threads=*/1)->read(0, out);
}

std::ostream& operator<<(std::ostream& out, const Input& x) {
  if (!x.defined()) return out << "undefined";
  const Call call("print", x.site);
  return out << format_rows(x.dtype(), x.shape(), on_host(read({x})[0])->data());
}

}  // namespace gradatim
