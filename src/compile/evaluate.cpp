// The public ways to read a value.
#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

#include "compile/compute.h"
#include "runtime/program.h"
#include "tensor/primitives.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

namespace {

constexpr std::int64_t kPrintedElements = 16;

std::vector<StoragePtr> read(const std::vector<Tensor>& xs) {
  const Trace* trace = Trace::current();
  return compute(xs, trace != nullptr ? trace->threads() : runtime::default_threads());
}

template <Element T>
std::string first_elements(const Tensor& x) {
  const std::int64_t count = std::min(x.numel(), kPrintedElements);
  const Tensor first = count == x.numel() ? x : strided(reshaped(x, {x.numel()}), 0, 0, count);
  return fmt::format("{}{}", fmt::join(first.to_vector<T>(), ", "),
                     count < x.numel() ? ", ..." : "");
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

std::vector<Tensor> evaluate(const std::vector<Tensor>& xs) {
  const std::vector<StoragePtr> data = read(xs);
  std::vector<Tensor> values;
  values.reserve(xs.size());
  for (std::size_t i = 0; i < xs.size(); ++i) {
    values.push_back(make_leaf(type_of(xs[i]), data[i]->owned() ? data[i] : copy_of(*data[i])));
  }
  return values;
}

Tensor evaluate(const Tensor& x) { return evaluate(std::vector{x})[0]; }

std::ostream& operator<<(std::ostream& out, const Tensor& x) {
  if (!x.defined()) return out << "undefined";
  const std::string elements = x.dtype() == DType::f64  ? first_elements<double>(x)
                               : is_floating(x.dtype()) ? first_elements<float>(x)
                                                        : first_elements<std::int64_t>(x);
  return out << describe(x) << " {" << elements << '}';
}

}  // namespace gradatim
