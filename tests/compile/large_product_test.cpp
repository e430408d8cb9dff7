// Products too large for the interpreter, which run in blocks or in oneDNN.
#include <gradatim/gradatim.h>

#include "support/tensors.h"

namespace gradatim {
namespace {

// A product by plain loops. Small whole numbers make every sum exact.
Values by_loops(const Tensor& a, const Tensor& b) {
  const Values left = values(a);
  const Values right = values(b);
  const std::int64_t depth = a.size(1);
  const std::int64_t columns = b.size(1);
  Values product(a.size(0) * columns);
  for (std::int64_t i = 0; i < std::ssize(left); ++i) {
    for (std::int64_t j = 0; j < columns; ++j)
      product[i / depth * columns + j] += left[i] * right[i % depth * columns + j];
  }
  return product;
}

// Each size gives several unequal blocks along two axes.
TEST(LargeProduct, IsExactInEveryLayoutAndType) {
  using enum DType;
  const std::vector<std::pair<DType, DType>> types = {
      {f32, f32}, {f64, f64}, {bf16, bf16}, {f16, f32}};
  for (const auto& [rows, depth, columns] :
       {std::array{151, 603, 70}, {149, 35, 801}, {26, 590, 790}}) {
    const Tensor a = evaluate(randint(-4, 5, {rows, depth}, f32));
    const Tensor b = evaluate(randint(-4, 5, {depth, columns}, f32));
    const Values expected = by_loops(a, b);
    for (const auto& [of_a, of_b] : types) {
      for (int layout = 0; layout < 4; ++layout) {
        const auto turn = [](const Tensor& x, int turned) {
          return turned != 0 ? transpose(x) : x;
        };
        const DType wide = of_a == f64 ? f64 : f32;
        auto step = compile(
            [&](const Tensor& x, const Tensor& y) {
              return matmul(astype(turn(x, layout & 1), wide), astype(turn(y, layout & 2), wide));
            },
            {.threads = depth > 600 ? 2 : 1});
        const Tensor product = step(evaluate(astype(turn(a, layout & 1), of_a)),
                                    evaluate(astype(turn(b, layout & 2), of_b)));
        EXPECT_TRUE(values(product) == expected)
            << to_string(of_a) << ", layout " << layout << ", " << rows << " rows";
      }
    }
  }
}

// The extents give several blocks of unequal sizes along both axes of the narrow operand.
TEST(LargeProduct, WidensANarrowOperandInEveryLayout) {
  const auto products = [](const Tensor& x, const Tensor& w) {
    const auto narrow = [&](const Tensor& view) { return astype(view, x.dtype()); };
    const Tensor square = slice(w, 1, 2, 1063);
    const Tensor strided = flip(slice(w, 1, 0, 2122, 2), 0);
    return concat({matmul(x, narrow(square)), linear(x, narrow(square)),
                   matmul(x, narrow(strided)) + linear(x, narrow(strided)),
                   transpose(matmul(narrow(square), transpose(x))),
                   transpose(matmul(narrow(transpose(square)), transpose(x))),
                   matmul(slice(x, 1, 0, 3), narrow(slice(square, 0, 0, 3)))},
                  0);
  };
  const Tensor x = evaluate(randint(-4, 5, {5, 1061}, DType::f32));
  const Tensor w = evaluate(randint(-4, 5, {1061, 2122}, DType::f32));
  const Values expected = values(products(astype(x, DType::f64), w));
  for (const auto& [dtype, threads] : {std::pair{DType::bf16, 1}, {DType::f16, 2}}) {
    auto step = compile(products, {.threads = threads});
    EXPECT_TRUE(values(step(x, evaluate(astype(w, dtype)))) == expected);
    EXPECT_LT(step.report().arena_bytes, 1_MiB);
  }
}

TEST(LargeProduct, WithAVectorIsOneKernel) {
  const Tensor x = evaluate(randint(-4, 5, {2, 261}, DType::f32));
  const Tensor w = evaluate(randint(-4, 5, {303, 261}, DType::f32));
  auto step = compile([](const Tensor& row, const Tensor& weight) { return linear(row, weight); });
  EXPECT_EQ(values(step(evaluate(select(x, 0, 1)), evaluate(astype(w, DType::bf16)))),
            values(select(linear(x, w), 0, 1)));
  EXPECT_EQ(step.report().calls, 1);
}

}  // namespace
}  // namespace gradatim
