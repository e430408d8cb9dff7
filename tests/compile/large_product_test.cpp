// Products too large for the interpreter, which run in blocks, by tiles or by oneDNN.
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

using testing::HasSubstr;
using testing::Not;

Tensor whole_numbers(const Shape& shape) { return evaluate(randint(-4, 5, shape, DType::f32)); }

int occurrences(const std::string& text, std::string_view word) {
  int count = 0;
  for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

// Between them, the threads cut the rows, the columns and the depth, and share both operands'
// copies.
TEST(LargeProduct, IsExactOnAnyNumberOfThreads) {
  for (const auto& [rows, depth, columns] :
       {std::array{203, 99, 150}, {19, 2301, 70}, {601, 33, 67}, {3, 301, 333}}) {
    const Tensor a = whole_numbers({rows, depth});
    const Tensor b = whole_numbers({depth, columns});
    const Tensor bias = whole_numbers({columns});
    const Tensor product = tensor(by_loops(a, b), {rows, columns});
    const Values expected = values(relu(product + astype(bias, DType::f64)));
    // The last is what a sum of products adds to in place.
    const auto function = [](const Tensor& x, const Tensor& y, const Tensor& xt, const Tensor& yt,
                             const Tensor& shift) {
      return std::vector{relu(matmul(x, y) + shift),
                         relu(matmul(transpose(xt), transpose(yt)) + shift),
                         relu((linear(x, yt) + matmul(transpose(xt), y)) / 2 + shift)};
    };
    const auto narrow = [](const Tensor& x) { return astype(astype(x, DType::bf16), DType::f32); };
    const auto rounding = [&](const Tensor& x, const Tensor& y, const Tensor& xt, const Tensor& yt,
                              const Tensor& shift) {
      return function(narrow(x), narrow(y), narrow(xt), narrow(yt), shift);
    };
    // Only rounding makes these whole numbers again.
    const auto blurred = [](const Tensor& x) { return evaluate(x * 1.001); };
    const Tensor at = evaluate(transpose(a));
    const Tensor bt = evaluate(transpose(b));
    for (const int threads : {2, 7, 16}) {
      std::vector<Tensor> results = compile(function, {.threads = threads})(a, b, at, bt, bias);
      std::ranges::copy(compile(rounding, {.threads = threads})(blurred(a), blurred(b), blurred(at),
                                                                blurred(bt), bias),
                        std::back_inserter(results));
      for (std::size_t i = 0; i < results.size(); ++i)
        EXPECT_TRUE(values(results[i]) == expected)
            << rows << " rows, " << threads << " threads, " << i;
    }
  }
}

TEST(LargeProduct, RoundsItsWeightWhilePackingAndRunsWhatFollows) {
  auto step = compile([](const Tensor& x, const Tensor& w) { return tanh(linear(sin(x), w)); },
                      {.threads = 1, .precision = DType::bf16});
  step.prepare(zeros({64, 96}), zeros({128, 96}));
  // The sine, and the product.
  EXPECT_EQ(step.report().calls, 2) << step.ir("plan");
}

TEST(LargeProduct, SharesAPackedOperandUntilThatChanges) {
  const Tensor x = whole_numbers({70, 64});
  const Tensor y = whole_numbers({70, 64});
  const Tensor first = whole_numbers({64, 80});
  Buffer w(first);
  auto step = compile(
      [&] {
        std::vector results = {matmul(x, w.value()), matmul(y, w.value())};
        w = w.value() * 2;
        results.push_back(matmul(x, w.value()));
        return results;
      },
      {.threads = 1});
  const std::vector<Tensor> results = step();
  EXPECT_TRUE(values(results[0]) == by_loops(x, first));
  EXPECT_TRUE(values(results[1]) == by_loops(y, first));
  EXPECT_TRUE(values(results[2]) == by_loops(x, evaluate(first * 2)));
  EXPECT_EQ(occurrences(step.ir("plan"), ": pack"), 1) << step.ir("plan");
}

// A nest that reads the result in another order must wait for all of it.
TEST(LargeProduct, TakesNoEpilogueThatReadsAhead) {
  const Tensor x = whole_numbers({200, 64});
  const Tensor w = whole_numbers({64, 200});
  auto step = compile([](const Tensor& a, const Tensor& b) {
    const Tensor y = matmul(a, b);
    return y - transpose(y);
  });
  const Tensor y = tensor(by_loops(x, w), {200, 200});
  EXPECT_TRUE(values(step(x, w)) == values(y - transpose(y)));
  EXPECT_THAT(step.ir("plan"), Not(HasSubstr(", then ")));
}

TEST(LargeProduct, InAScanPacksItsWeightOnce) {
  const Tensor w = evaluate(randint(-1, 2, {512, 512}, DType::f32));
  const Tensor start = whole_numbers({32, 512});
  const auto next = [](const Tensor& h, const Tensor& weight) {
    return remainder(linear(h, weight), 5);
  };
  const Values expected = values(next(evaluate(next(evaluate(next(start, w)), w)), w));
  for (const int threads : {1, 2}) {
    auto step = compile(
        [&](const Tensor& h, const Tensor& weight) {
          const auto cell = [&](const Tensor& carry, const Tensor& x) {
            return std::pair{next(carry, weight), x};
          };
          return scan(cell, h, zeros({3})).first;
        },
        {.threads = threads});
    EXPECT_TRUE(values(step(start, w)) == expected);
    EXPECT_EQ(step.report().packed_bytes, 512 * 512 * 4) << step.ir("plan");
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
