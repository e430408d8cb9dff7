// Products too large for the interpreter, which oneDNN may run in another way than small ones.
#include <gradatim/gradatim.h>

#include "support/tensors.h"

namespace gradatim {
namespace {

// Small whole numbers make every sum exact. In f64 the products are generated tiles.
TEST(LargeProduct, AgreesWithTilesInEveryLayout) {
  const auto products = [](const Tensor& a, const Tensor& b) {
    const Tensor rows = slice(a, 1, 3, 533);
    const Tensor columns = slice(b, 1, 1, 531);
    const Tensor sum_of_two = matmul(rows, columns) + matmul(transpose(rows), columns);
    return concat(
        {sum_of_two, matmul(rows, transpose(columns)), matmul(transpose(rows), transpose(columns))},
        1);
  };
  const Tensor a = evaluate(randint(-4, 5, {530, 540}, DType::f32));
  const Tensor b = evaluate(randint(-4, 5, {530, 535}, DType::f32));
  const Values expected = values(products(astype(a, DType::f64), astype(b, DType::f64)));
  for (const int threads : {1, 2})
    EXPECT_TRUE(values(compile(products, {.threads = threads})(a, b)) == expected);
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
