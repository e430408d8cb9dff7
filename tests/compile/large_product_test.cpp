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

}  // namespace
}  // namespace gradatim
