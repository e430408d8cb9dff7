// What the functions of src/formulas do at the ends of their domains, and with bad input.
#include <gradatim/counting.h>
#include <gradatim/cumulative.h>
#include <gradatim/distances.h>
#include <gradatim/sampling.h>
#include <gradatim/special.h>

#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::ElementsAre;

TEST(Formulas, HaveFiniteGradientsAtZeros) {
  const Tensor x = tensor({2.0, 0.0, 3.0, 0.0});
  EXPECT_THAT(values(grad(sum(cumprod(x, 0)), x)), ElementsAre(1, 8, 0, 0));
  const Tensor row = reshape(x, {1, 4});
  for (const double p : {0.5, 1.0, 2.0, 3.0, HUGE_VAL})
    EXPECT_THAT(values(grad(sum(cdist(row, stop_gradient(row), p)), x)), testing::Each(0)) << p;
}

TEST(Formulas, RefuseBadArguments) {
  const Tensor x = ones({2, 3});
  EXPECT_THAT([&] { searchsorted(x, ones({3, 3})); }, fails_with("only along the last axis"));
  EXPECT_THAT([&] { bincount(x, 4); }, fails_with("use histogram"));
  EXPECT_THAT([&] { histogram(x, 0, 0, 1); }, fails_with("at least 1"));
  EXPECT_THAT([&] { cdist(x, ones({2, 4})); }, fails_with("one width"));
  EXPECT_THAT([&] { cdist(x, x, -1); }, fails_with("must not be negative"));
  EXPECT_THAT([&] { multinomial(x, 4); }, fails_with("without replacement"));
  EXPECT_THAT([&] { polygamma(-1, x); }, fails_with("polygamma: the order is -1"));
}

TEST(Formulas, BadValuesFailTheStepAndChangeNothing) {
  Buffer counts(zeros({2}, DType::i64));
  auto step = compile([&](const Tensor& weights) {
    counts += bincount(multinomial(weights, 3, /*replacement=*/true), 2);
  });
  step(tensor({0.0F, 1.0F}));
  EXPECT_THAT([&] { step(tensor({-1.0F, 2.0F})); }, fails_with("finite and not negative"));
  EXPECT_THAT([&] { step(tensor({kNaN, 2.0F})); }, fails_with("finite and not negative"));
  EXPECT_THAT([&] { step(tensor({0.0F, 0.0F})); }, fails_with("one that is not 0"));
  EXPECT_THAT(values(counts), ElementsAre(0, 3));
}

}  // namespace
}  // namespace gradatim
