#include "backends/cpu/runtime/dnnl_multiplier.h"

#include <array>
#include <map>
#include <optional>

#include "backends/cpu/runtime/dnnl.h"

namespace gradatim::cpu {
namespace {

using Type = dnnl::memory::data_type;

Type type_for(DType dtype) { return dtype == DType::bf16 ? Type::bf16 : Type::f32; }

// In elements. The stride of an axis with one element means nothing, but oneDNN looks at it.
std::optional<dnnl::memory::dims> strides_of(const Matrix& matrix, DType dtype, std::int64_t rows,
                                             std::int64_t columns) {
  const auto size = static_cast<std::int64_t>(size_of(dtype));
  const std::int64_t row = rows == 1 ? columns : matrix.row_stride / size;
  const std::int64_t column = columns == 1 ? 1 : matrix.column_stride / size;
  if (column == 1 && row >= columns) return dnnl::memory::dims{row, 1};
  if ((row == 1 || rows == 1) && column >= rows) return dnnl::memory::dims{1, column};
  return std::nullopt;
}

dnnl::memory::desc describe(const Matrix& matrix, DType dtype, std::int64_t rows,
                            std::int64_t columns) {
  return {{rows, columns},
          type_for(dtype),
          strides_of(matrix, dtype, rows, columns).value_or(dnnl::memory::dims{})};
}

class DnnlMultiplier final : public Multiplier {
 public:
  explicit DnnlMultiplier(DType operands) : operands_(operands) {}

  std::int64_t prepare(const Product& product) override {
    if (const auto known = prepared_.find(key(product)); known != prepared_.end())
      return static_cast<std::int64_t>(known->second.scratch.get_size());
    dnnl::primitive_attr attributes = strict_attributes();
    if (product.accumulate) {
      dnnl::post_ops add;
      add.append_sum();
      attributes.set_post_ops(add);
    }
    Prepared& entry = prepared_[key(product)];
    entry.a = describe(product.a, operands_, product.rows, product.depth);
    entry.b = describe(product.b, operands_, product.depth, product.columns);
    entry.c = describe(product.c, DType::f32, product.rows, product.columns);
    const OneThread one_thread;
    const dnnl::matmul::primitive_desc plan(engine(), entry.a, entry.b, entry.c, attributes);
    entry.scratch = plan.scratchpad_desc();
    entry.primitive = dnnl::matmul(plan);
    return static_cast<std::int64_t>(entry.scratch.get_size());
  }

  void multiply(const Frame& frame, const Product& product) const override {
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

  DType operands_;
  std::map<Key, Prepared> prepared_;
};

}  // namespace

bool suits_dnnl(const Product& product, DType operands) {
  return strides_of(product.a, operands, product.rows, product.depth) &&
         strides_of(product.b, operands, product.depth, product.columns);
}

bool has_bf16_products() {
  // Each set of instructions has the bits of those that it includes.
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

std::unique_ptr<Multiplier> make_dnnl_multiplier(DType operands) {
  return std::make_unique<DnnlMultiplier>(operands);
}

}  // namespace gradatim::cpu
