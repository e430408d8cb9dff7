#include "runtime/dnnl_multiplier.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "runtime/dnnl.h"

namespace gradatim::runtime {
namespace {

constexpr std::int64_t kFloat = sizeof(float);

// In elements. The stride of an axis with one element means nothing, but oneDNN looks at it.
std::optional<dnnl::memory::dims> strides_of(const Matrix& matrix, std::int64_t rows,
                                             std::int64_t columns) {
  const std::int64_t row = rows == 1 ? columns : matrix.row_stride / kFloat;
  const std::int64_t column = columns == 1 ? 1 : matrix.column_stride / kFloat;
  if (column == 1 && row >= columns) return dnnl::memory::dims{row, 1};
  if ((row == 1 || rows == 1) && column >= rows) return dnnl::memory::dims{1, column};
  return std::nullopt;
}

dnnl::memory::desc describe(const Matrix& matrix, std::int64_t rows, std::int64_t columns) {
  return {{rows, columns},
          dnnl::memory::data_type::f32,
          strides_of(matrix, rows, columns).value_or(dnnl::memory::dims{})};
}

// With AVX2, oneDNN's matmul reads b where it lies, and slows by up to half once b is large. Its
// sgemm first packs both operands, which pays from about these extents on. AVX-512 has not been
// measured.
bool is_better_packed(const Product& product) {
  static const bool kHasAvx2 = dnnl::get_effective_cpu_isa() == dnnl::cpu_isa::avx2;
  return kHasAvx2 && product.rows >= 256 && product.columns >= 192 && product.depth >= 512;
}

// Sgemm takes its packing space from the heap. As much scratch is set aside and never touched, so
// that a budget covers it.
std::int64_t packing_bytes(const Product& product) {
  return (std::min<std::int64_t>(product.columns, 10'000) + 512) * 256 * kFloat;
}

void multiply_packed(const Product& product) {
  const auto a = *strides_of(product.a, product.rows, product.depth);
  const auto b = *strides_of(product.b, product.depth, product.columns);
  const dnnl::status status =
      dnnl::sgemm(a[1] == 1 ? 'N' : 'T', b[1] == 1 ? 'N' : 'T', product.rows, product.columns,
                  product.depth, 1, reinterpret_cast<const float*>(product.a.data),
                  std::max(a[0], a[1]), reinterpret_cast<const float*>(product.b.data),
                  std::max(b[0], b[1]), product.accumulate ? 1 : 0,
                  reinterpret_cast<float*>(product.c.data), product.c.row_stride / kFloat);
  dnnl::error::wrap_c_api(static_cast<dnnl_status_t>(status), "could not multiply matrices");
}

class DnnlMultiplier final : public Multiplier {
 public:
  std::int64_t prepare(const Product& product) override {
    if (is_better_packed(product)) return packing_bytes(product);
    if (const auto known = prepared_.find(key(product)); known != prepared_.end())
      return static_cast<std::int64_t>(known->second.scratch.get_size());
    dnnl::primitive_attr attributes = strict_attributes();
    if (product.accumulate) {
      dnnl::post_ops add;
      add.append_sum();
      attributes.set_post_ops(add);
    }
    Prepared& entry = prepared_[key(product)];
    entry.a = describe(product.a, product.rows, product.depth);
    entry.b = describe(product.b, product.depth, product.columns);
    entry.c = describe(product.c, product.rows, product.columns);
    const OneThread one_thread;
    const dnnl::matmul::primitive_desc plan(engine(), entry.a, entry.b, entry.c, attributes);
    entry.scratch = plan.scratchpad_desc();
    entry.primitive = dnnl::matmul(plan);
    return static_cast<std::int64_t>(entry.scratch.get_size());
  }

  void multiply(const Frame& frame, const Product& product) const override {
    if (is_better_packed(product)) return multiply_packed(product);
    const Prepared& entry = prepared_.at(key(product));
    dnnl::stream stream(engine());
    entry.primitive.execute(stream,
                            {{DNNL_ARG_SRC, {entry.a, engine(), product.a.data}},
                             {DNNL_ARG_WEIGHTS, {entry.b, engine(), product.b.data}},
                             {DNNL_ARG_DST, {entry.c, engine(), product.c.data}},
                             {DNNL_ARG_SCRATCHPAD, {entry.scratch, engine(), frame.scratch}}});
    stream.wait();
  }

 private:
  struct Prepared {
    dnnl::memory::desc a;
    dnnl::memory::desc b;
    dnnl::memory::desc c;
    dnnl::memory::desc scratch;
    dnnl::matmul primitive;
  };

  // One task's products differ in nothing else.
  using Key = std::array<std::int64_t, 4>;
  static Key key(const Product& product) {
    return {product.rows, product.columns, product.depth, product.accumulate ? 1 : 0};
  }

  std::map<Key, Prepared> prepared_;
};

}  // namespace

bool suits_dnnl(const Product& product) {
  return strides_of(product.a, product.rows, product.depth) &&
         strides_of(product.b, product.depth, product.columns);
}

bool has_bf16_products() {
  // Each set of instructions has the bits of those that it includes.
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

std::unique_ptr<Multiplier> make_dnnl_multiplier() { return std::make_unique<DnnlMultiplier>(); }

}  // namespace gradatim::runtime
