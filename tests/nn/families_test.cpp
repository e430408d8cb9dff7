// What transformers cannot check of the families: packed rows, and the delta rule by its
// definition.
#include "nn/delta_rule.h"
#include "support/small_families.h"
#include "support/small_models.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

class Families : public testing::TestWithParam<Variant> {};
INSTANTIATE_TEST_SUITE_P(, Families, all_variants());

// The documents lie on both sides of longrope's context, and one crosses a chunk of the delta rule.
TEST_P(Families, APackedRowGivesTheLogitsOfItsDocuments) {
  const auto model = small_variant(GetParam());
  const Tensor tokens = evaluate(randint(0, 20, {1, 43}));
  const Tensor positions = unsqueeze(concat({arange(2), arange(20), arange(21)}, 0), 0);
  const Tensor apart =
      concat({model->forward(slice(tokens, 1, 0, 2)), model->forward(slice(tokens, 1, 2, 22)),
              model->forward(slice(tokens, 1, 22, 43))},
             1);
  EXPECT_THAT(values(model->forward(tokens, positions)), near(values(apart), 2e-4));
}

TEST(RecurrentDecoding, GoesOnOrStartsAgainButNeverBack) {
  const auto model = small_variant(Variant::delta_qwen);
  const Tensor tokens = evaluate(randint(0, 20, {2, 70}));
  auto step =
      compile([&](const Tensor& part, const Tensor& at) { return model->decode(part, at); });
  const auto decode = [&](std::int64_t start) {
    return values(step(evaluate(slice(tokens, 1, start, start + 35)), scalar(start)));
  };
  const Tensor logits = evaluate(model->forward(tokens));
  model->resize_cache(2, 80);
  for (const std::int64_t start : {0, 35, 0}) {
    EXPECT_THAT(decode(start), near(values(slice(logits, 1, start, start + 35)), 2e-4));
  }
  EXPECT_THAT([&] { decode(34); }, fails_with("where its last call ended"));
  EXPECT_THAT(decode(35), near(values(slice(logits, 1, 35, 70)), 2e-4));
}

nn::DeltaRuleResult token_by_token(const nn::DeltaRuleInputs& in, const Tensor& start) {
  const auto by_time = [](const Tensor& x) { return transpose(x, 0, 1); };
  const auto step = [](const Tensor& before, const std::vector<Tensor>& x) {
    const Tensor key = unsqueeze(x[1], -1);
    Tensor state = where(reshape(x[5], {-1, 1, 1, 1}) == 0, 0, before);
    state *= exp(unsqueeze(unsqueeze(x[4], -1), -1));
    state += key * unsqueeze(unsqueeze(x[3], -1) * (x[2] - sum(key * state, -2)), -2);
    return std::pair{state, sum(unsqueeze(x[0], -1) * state, -2)};
  };
  const auto [state, read] =
      scan(step, start,
           std::vector{by_time(in.query), by_time(in.key), by_time(in.value), by_time(in.beta),
                       by_time(in.log_decay), by_time(in.positions)});
  return {by_time(read), state};
}

// Equal keys written in full are the hard case for the triangular system, and the heads' decays run
// from none to a total loss.
TEST(DeltaRule, ChunksGiveTheValuesAndGradientsOfTheRecurrence) {
  manual_seed(2);
  const std::int64_t length = 75;
  const auto normal = [](const Shape& shape) { return randn(shape, DType::f64); };
  const Tensor keys = normal({2, length, 3, 4}) * reshape(arange(2), {2, 1, 1, 1}) + 1;
  std::vector inputs{normal({2, length, 3, 4}),
                     keys * rsqrt(sum(square(keys), -1, true)),
                     normal({2, length, 3, 5}),
                     sigmoid(3 + normal({2, length, 3})),
                     rand({2, length, 3}, DType::f64) * tensor({0.0, -0.2, -50.0}, {3}),
                     normal({2, 3, 4, 5})};
  for (Tensor& input : inputs) input = evaluate(input);
  const Tensor positions =
      stack({arange(length) + 9, concat({arange(32), arange(5), arange(38)}, 0)}, 0);
  const auto results_of = [&](auto rule) {
    return values(compile([&](const std::vector<Tensor>& x) {
      const auto [read, state] = rule({x[0], x[1], x[2], x[3], x[4], positions}, x[5]);
      std::vector parts = grad(sum(sin(read)) + sum(sin(state)), x);
      parts.insert(parts.end(), {read, state});
      for (Tensor& part : parts) part = reshape(part, {-1});
      return concat(parts, 0);
    })(inputs));
  };
  EXPECT_THAT(results_of(nn::gated_delta_rule), near(results_of(token_by_token), 1e-10));
}

}  // namespace
}  // namespace gradatim
