#include "backends/cpu/runtime/dnnl_microkernel.h"

#include <array>
#include <atomic>
#include <map>

#include "backends/cpu/runtime/dnnl.h"

namespace gradatim::cpu {
namespace {

// Of a, b, c and the scratch.
constexpr std::array kArguments{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};

struct Prepared {
  std::array<dnnl::memory::desc, kArguments.size()> layouts;
  dnnl::matmul primitive;
  // Unique in the process, and not 0.
  std::uint64_t serial;
};

// Making oneDNN's handles takes as long as a small product, so each thread keeps its latest.
class Caller {
 public:
  void call(const Prepared& prepared, const std::array<void*, kArguments.size()>& data) {
    Handles& handles = latest_[prepared.serial % latest_.size()];
    const bool is_new = handles.serial != prepared.serial;
    if (is_new) handles.serial = 0;
    std::array<dnnl_exec_arg_t, kArguments.size()> arguments{};
    for (std::size_t i = 0; i < data.size(); ++i) {
      if (is_new) handles.memory[i] = {prepared.layouts[i], engine(), DNNL_MEMORY_NONE};
      handles.memory[i].set_data_handle(data[i]);
      arguments[i] = {kArguments[i], handles.memory[i].get()};
    }
    handles.serial = prepared.serial;
    dnnl::error::wrap_c_api(dnnl_primitive_execute(prepared.primitive.get(), stream_.get(),
                                                   arguments.size(), arguments.data()),
                            "oneDNN could not run a product");
    stream_.wait();
  }

 private:
  struct Handles {
    std::uint64_t serial = 0;
    std::array<dnnl::memory, kArguments.size()> memory;
  };

  dnnl::stream stream_{engine()};
  std::array<Handles, 64> latest_;
};

class Bf16Microkernel final : public Microkernel {
 public:
  Bf16Microkernel() : Microkernel(kBf16Panels) {}

  std::int64_t prepare(const Product& product) override {
    auto entry = prepared_.find(key(product));
    if (entry == prepared_.end()) entry = prepared_.emplace(key(product), plan(product)).first;
    return static_cast<std::int64_t>(entry->second.layouts.back().get_size());
  }

  void multiply(const Frame& frame, const Product& product) const override {
    thread_local Caller caller;
    caller.call(prepared_.at(key(product)),
                {product.a.data, product.b.data, product.c.data, frame.scratch});
  }

 private:
  using Key = std::array<std::int64_t, 6>;
  static Key key(const Product& p) {
    return {p.rows, p.columns, p.depth, p.a.row_stride, p.c.row_stride, p.accumulate ? 1 : 0};
  }

  static Prepared plan(const Product& product) {
    using Memory = dnnl::memory;
    using Type = Memory::data_type;
    // The stride of a single row means nothing, but oneDNN looks at it.
    const auto rows_of = [&](const Matrix& matrix, std::int64_t columns, Type type) {
      const auto size = static_cast<std::int64_t>(Memory::data_type_size(type));
      const std::int64_t stride = product.rows == 1 ? columns : matrix.row_stride / size;
      return Memory::desc({product.rows, columns}, type, Memory::dims{stride, 1});
    };
    const Memory::desc a = rows_of(product.a, product.depth, Type::bf16);
    const Memory::desc b({product.depth, product.columns}, Type::bf16,
                         Memory::format_tag::BA16a32b2a);
    const Memory::desc c = rows_of(product.c, product.columns, Type::f32);
    dnnl::primitive_attr attributes = strict_attributes();
    if (product.accumulate) {
      dnnl::post_ops add;
      add.append_sum();
      attributes.set_post_ops(add);
    }
    const OneThread one_thread;
    const dnnl::matmul::primitive_desc chosen(engine(), a, b, c, attributes);
    static std::atomic<std::uint64_t> count = 0;
    return {{a, b, c, chosen.scratchpad_desc()}, dnnl::matmul(chosen), ++count};
  }

  std::map<Key, Prepared> prepared_;
};

}  // namespace

bool has_bf16_products() {
  // Each set of instructions has the bits of those that it includes.
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

MicrokernelPtr make_bf16_microkernel() { return std::make_shared<Bf16Microkernel>(); }

}  // namespace gradatim::cpu
