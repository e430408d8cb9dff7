// Several documents in one row.
#include "support/small_models.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

class Packing : public testing::TestWithParam<Family> {};
INSTANTIATE_TEST_SUITE_P(, Packing, testing::Values(Family::llama, Family::gpt2));

Values of_packed_row(nn::CausalLM& model) {
  const Tensor tokens = row({5, 6, 7, 8, 9});
  const Tensor positions = row({0, 1, 2, 0, 1});
  return loss_and_gradients(model,
                            [&] { return model.loss(tokens, tokens, positions, Reduction::sum); });
}

TEST_P(Packing, GivesTheLossAndGradientsOfTheSeparateDocuments) {
  const auto model = small_model(GetParam());
  const Tensor first = row({5, 6, 7});
  const Tensor second = row({8, 9});
  const Values apart = loss_and_gradients(
      *model, [&] { return 2 * model->loss(first, first) + model->loss(second, second); });
  EXPECT_THAT(of_packed_row(*model), near(apart, 1e-4));

  nn::mark_pure_modules(*model, {layer_class(GetParam())});
  EXPECT_THAT(of_packed_row(*model), near(apart, 1e-4));
  nn::mark_checkpointed_modules(*model, {layer_class(GetParam())});
  EXPECT_THAT(of_packed_row(*model), near(apart, 1e-4));
  EXPECT_THAT(of_packed_row(*small_model(GetParam(), /*scan_layers=*/true)), near(apart, 1e-4));
}

TEST_P(Packing, CutsEachRowInItsOwnPlaces) {
  const auto model = small_model(GetParam());
  const Tensor tokens = concat({row({5, 6, 7}), row({8, 9, 3})}, 0);
  const Tensor positions = concat({row({0, 1, 0}), row({0, 0, 1})}, 0);
  const Tensor apart = concat({model->forward(row({5, 6})), model->forward(row({7})),
                               model->forward(row({8})), model->forward(row({9, 3}))},
                              1);
  EXPECT_THAT(values(model->forward(tokens, positions)), near(values(apart), 1e-4));
}

// Written against the interface that knows no positions.
struct Bigrams : nn::Module<Bigrams, nn::CausalLM> {
  nn::Embedding table{4, 4};
  void fields(auto& visit) { visit("table", table); }

 private:
  Tensor hidden_states(const Tensor& tokens) override { return table(tokens); }
  Tensor head() const override { return table.weight; }
};

TEST(Positions, AreRefusedWhereTheyCannotBeHonoured) {
  const Tensor tokens = row({1, 2, 3});
  Bigrams bigrams;
  EXPECT_THAT(values(bigrams.loss(tokens, tokens, {}, Reduction::sum)),
              near(values(2 * bigrams.loss(tokens, tokens)), 1e-5));
  EXPECT_THAT([&] { bigrams.loss(tokens, tokens, row({0, 1, 0})); },
              fails_with("Bigrams takes no positions"));
  EXPECT_THAT([&] { small_model(Family::llama)->forward(tokens, row({0, 1})); },
              fails_with("shaped like the tokens"));
}

}  // namespace
}  // namespace gradatim
