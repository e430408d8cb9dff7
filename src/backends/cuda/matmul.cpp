// A contraction as one batch of matrix products.
#include <algorithm>
#include <limits>
#include <numeric>

#include "backends/cuda/legalize.h"
#include "backends/cuda/load.h"
#include "base/dtype.h"
#include "ir/contraction.h"

namespace gradatim::cuda {
namespace {

using lowering::CommandBuilder;
using lowering::CommandList;
using lowering::Kernel;
using lowering::Matmul;

// Up to so many multiply-adds in each product of a batch, a loop nest is as quick as the library.
constexpr double kTinyProduct = 4096;
// From so many on, the tensor cores' gain pays for copying a matrix to align it.
constexpr double kLargeProduct = 1 << 24;
// Some of the library's kernels put the batch on an axis of the grid that is no longer than this.
constexpr std::int64_t kLargestBatch = 65535;
// The workspace holds the terms of a sum that is split. NVIDIA advises the upper bound for Hopper.
constexpr std::int64_t kSplitTerms = 32;
constexpr std::int64_t kLeastWorkspace = 256 << 10;
constexpr std::int64_t kMostWorkspace = 32 << 20;

// A tensor of a contraction, with its letters in three groups: batch, rows and columns.
struct Grouped {
  Grouped(const View& tensor, std::string_view letters, const std::array<std::string, 3>& groups) {
    ir::Integers order;
    for (const std::string& group : groups) {
      shape.push_back(1);
      for (const char letter : group)
        shape.back() *= tensor.type.shape[order.emplace_back(letters.find(letter))];
    }
    view = tensor.transposed(order);
  }

  // With the axes in the order of the groups.
  View view;
  // With one axis for each group.
  Shape shape;
};

// Those of `letters` that are in `in`, and not in `out`.
std::string only(std::string letters, std::string_view in, std::string_view out) {
  std::erase_if(letters, [&](char letter) {
    return in.find(letter) == std::string_view::npos || out.find(letter) != std::string_view::npos;
  });
  return letters;
}

// The letters of a tensor, outermost in memory first.
std::string in_memory_order(const View& view, const std::string& letters) {
  std::string sorted = letters;
  std::ranges::stable_sort(sorted, std::greater{}, [&](char letter) {
    return std::abs(view.strides[letters.find(letter)]);
  });
  return sorted;
}

// Of a view [batch, rows, columns], if cuBLASLt can take it as it lies.
std::optional<MatrixLayout> layout_of(const CommandList& list, const View& matrices) {
  const Shape& shape = matrices.type.shape;
  const std::int64_t size = matrices.element_bytes();
  const std::int64_t batch_stride = shape[0] == 1 ? 0 : matrices.strides[0] / size;
  for (const auto& [dense, other] : {std::pair{2, 1}, {1, 2}}) {
    // The stride of an axis with one element means nothing.
    const std::int64_t leading = shape[other] == 1 ? shape[dense] : matrices.strides[other] / size;
    const bool is_dense = shape[dense] == 1 || matrices.strides[dense] == size;
    if (!is_dense || leading < shape[dense] || batch_stride < 0) continue;
    const std::int64_t alignment =
        std::gcd(list.alignment_of(matrices), std::gcd(leading, batch_stride) * size);
    return MatrixLayout{dense == 2, leading, batch_stride, alignment};
  }
  return std::nullopt;
}

class MatmulLegalizer {
 public:
  MatmulLegalizer(const Legalizer& legalizer, Command command)
      : legalizer_(legalizer), out_(legalizer.out), command_(std::move(command)) {}

  void run() {
    const Matmul given = std::get<Matmul>(command_.operation);
    ir::Contraction terms = ir::Contraction::parse(given.spec);
    View a = given.a;
    View b = given.b;
    // The second operand supplies the axis along which the result is dense.
    const std::string out = in_memory_order(given.result, terms.out);
    const auto last = std::find_if(out.rbegin(), out.rend(), [&](char letter) {
      return given.result.type.shape[terms.out.find(letter)] > 1;
    });
    if (last != out.rend() && terms.b.find(*last) == std::string::npos) {
      std::swap(a, b);
      std::swap(terms.a, terms.b);
    }
    const std::string batch = only(only(out, terms.a, ""), terms.b, "");
    const std::string rows = only(out, terms.a, terms.b);
    const std::string columns = only(out, terms.b, terms.a);
    const std::string depth = only(in_memory_order(a, terms.a), terms.b, out);
    add({a, terms.a, {batch, rows, depth}}, {b, terms.b, {batch, depth, columns}},
        {given.result, terms.out, {batch, rows, columns}}, given.accumulate);
  }

 private:
  void add(const Grouped& a, const Grouped& b, const Grouped& c, bool accumulate) {
    const DType result = c.view.type.dtype;
    const DType operands = a.view.type.dtype == b.view.type.dtype ? a.view.type.dtype : DType::f32;
    const std::int64_t depth = a.shape[2];
    const double size = static_cast<double>(c.shape[1] * c.shape[2]) * static_cast<double>(depth);
    uses_library_ =
        !legalizer_.is_on_chip && is_floating(result) && depth > 1 && size > kTinyProduct &&
        c.shape[0] <= kLargestBatch &&
        std::max({c.shape[1], c.shape[2], depth}) <= std::numeric_limits<std::int32_t>::max();
    // Tensor cores read 16 bytes at a time, so GPT-2's 50,257 logits take six times as long as
    // 50,304.
    alignment_ = uses_library_ && is_half(operands) && size >= kLargeProduct ? kVectorBytes : 1;

    Matmul matmul{"bmk,bkn->bmn", operand(a, operands), operand(b, operands), {}, accumulate};
    std::optional<View> direct = as_it_lies(c, result);
    if (direct && uses_library_ &&
        (legalizer_.is_guarded(*direct) || !layout_of(out_.list(), *direct)->has_dense_rows)) {
      direct.reset();
    }
    matmul.result = direct ? *direct : padded_temporary(c.shape, result);
    const View written = *matmul.result.reshaped(c.view.type.shape);
    if (accumulate && !direct) out_.copy(c.view, written);
    uses_library_ ? add_library_call(std::move(matmul)) : add_loop_nest(matmul);
    if (!direct) out_.copy(written, c.view);
  }

  std::optional<View> as_it_lies(const Grouped& x, DType dtype) const {
    std::optional<View> view = x.view.reshaped(x.shape);
    if (!view || !uses_library_) return view;
    const std::optional<MatrixLayout> layout = layout_of(out_.list(), *view);
    return layout && layout->alignment % alignment_ == 0 && view->type.dtype == dtype
               ? view
               : std::nullopt;
  }

  View padded_temporary(Shape shape, DType dtype) {
    const std::int64_t columns = shape[2];
    shape[2] = round_up(columns, ceil_div(alignment_, static_cast<std::int64_t>(size_of(dtype))));
    return out_.temporary({dtype, shape}).sliced(2, 0, columns, 1);
  }

  View operand(const Grouped& x, DType dtype) {
    if (std::optional<View> view = as_it_lies(x, dtype)) return *std::move(view);
    // A copy that keeps the dense axis reads whole cache lines.
    const std::optional<View> merged = x.view.reshaped(x.shape);
    const bool has_dense_columns =
        merged && x.shape[1] > 1 && merged->strides[1] == merged->element_bytes();
    View copy =
        has_dense_columns
            ? padded_temporary({x.shape[0], x.shape[2], x.shape[1]}, dtype).transposed({0, 2, 1})
            : padded_temporary(x.shape, dtype);
    out_.copy(x.view, *copy.reshaped(x.view.type.shape));
    return copy;
  }

  void add_library_call(Matmul matmul) {
    const std::int64_t terms =
        kSplitTerms * matmul.result.type.numel() * std::int64_t{sizeof(float)};
    out_.add_scratch(command_, std::clamp(terms, kLeastWorkspace, kMostWorkspace));
    command_.operation = std::move(matmul);
    out_.add(std::move(command_));
  }

  // Over [batch, rows, columns, depth].
  void add_loop_nest(const Matmul& matmul) {
    const auto with_axis = [](View view, int axis) {
      view.type.shape.insert(view.type.shape.begin() + axis, 1);
      view.strides.insert(view.strides.begin() + axis, 0);
      return view;
    };
    const View result = with_axis(matmul.result, 3);
    lowering::LoopNest nest{
        .shape = result.type.shape,
        .axis = 3,
        .tensors = {with_axis(matmul.a, 2), with_axis(matmul.b.transposed({0, 2, 1}), 1), result}};
    nest.shape[3] = matmul.a.type.shape[2];
    Kernel& kernel = nest.kernel;
    const DType dtype = is_half(result.type.dtype) ? DType::f32 : result.type.dtype;
    const auto load = [&](int tensor, bool per_row) {
      return kernel.convert(kernel.load(tensor, nest.tensors[tensor].type.dtype, per_row), dtype);
    };
    const int a = load(0, false);
    const int b = load(1, false);
    int total = legalizer_.is_on_chip && is_floating(dtype)
                    ? kernel.dot(a, b)
                    : kernel.apply(ir::OpKind::reduce_sum, {kernel.apply(ir::OpKind::mul, {a, b})});
    if (matmul.accumulate) total = kernel.apply(ir::OpKind::add, {load(2, true), total});
    kernel.store(kernel.convert(total, result.type.dtype), 2);
    command_.operation = std::move(nest);
    legalize_loop_nest(legalizer_, std::move(command_));
  }

  const Legalizer& legalizer_;
  CommandBuilder& out_;
  Command command_;
  bool uses_library_ = false;
  // That the matrices and their rows should have.
  std::int64_t alignment_ = 1;
};

class ProductLaunch final : public Launch {
 public:
  ProductLaunch(std::shared_ptr<const Product> product, const Matmul& matmul, Address workspace)
      : product_(std::move(product)),
        addresses_{matmul.a.address, matmul.b.address, matmul.result.address, workspace},
        accumulate_(matmul.accumulate) {}

  void enqueue(const Frame& frame) const override {
    const auto& [a, b, c, workspace] = addresses_;
    product_->enqueue(frame.stream, frame.at(a), frame.at(b), frame.at(c), frame.at(workspace),
                      accumulate_);
  }

 private:
  std::shared_ptr<const Product> product_;
  std::array<Address, 4> addresses_;
  bool accumulate_;
};

}  // namespace

void legalize_matmul(const Legalizer& legalizer, Command command) {
  MatmulLegalizer(legalizer, std::move(command)).run();
}

void load(Loader& loader, Command& command, const Matmul& matmul) {
  const Shape& result = matmul.result.type.shape;
  const ProductShape shape{
      .batch = result[0],
      .m = result[1],
      .n = result[2],
      .k = matmul.a.type.shape[2],
      .operands = matmul.a.type.dtype,
      .result = matmul.result.type.dtype,
      .a = *layout_of(loader.list, matmul.a),
      .b = *layout_of(loader.list, matmul.b),
      .c = *layout_of(loader.list, matmul.result),
      .workspace_bytes = command.scratch->type.bytes(),
      .uses_tf32 = loader.needs.tf32.products && matmul.a.type.dtype == DType::f32};
  std::shared_ptr<Product>& product = loader.needs.products[shape];
  if (!product) {
    product = std::make_shared<Product>(shape);
    loader.needs.preparations.emplace_back(
        [product](Context& context) { product->prepare(context); });
  }
  loader.launches.push_back(
      std::make_unique<ProductLaunch>(product, matmul, command.scratch->address));
  command.name += shape.uses_tf32 ? " (cuBLASLt, TF32)" : " (cuBLASLt)";
}

}  // namespace gradatim::cuda
