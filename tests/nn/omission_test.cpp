// What a module uses and holds, but does not list, is an error. What is another's is not.
#include <gradatim/gradatim.h>

#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;

// Lists `listed`, and computes with a `Member` that it does not list.
template <class Member>
struct Forgetful : nn::Module<Forgetful<Member>> {
  using Use = Tensor (*)(Member&, const Tensor&);
  Forgetful(Member (*make)(), Use use) : omitted(make()), use(use) {}
  void fields(auto& visit) { visit("listed", listed); }
  Tensor forward(const Tensor& x) { return use(omitted, listed(x)); }

  nn::Linear listed{1, 1};
  Member omitted;
  Use use;
};

nn::Linear new_layer() { return {1, 1}; }

std::vector<nn::Linear> new_layers() {
  std::vector<nn::Linear> layers;
  layers.emplace_back(1, 1);
  layers.emplace_back(1, 1);
  return layers;
}

auto names_the_omission() { return AllOf(fails_with("Forgetful"), fails_with("fields()")); }

template <class Member>
void expect_refused(Member (*make)(), typename Forgetful<Member>::Use use) {
  using Model = Forgetful<Member>;
  const Tensor x = ones({1});
  Model model(make, use);
  for (int i = 0; i < 2; ++i) EXPECT_THAT([&] { model(x); }, names_the_omission());
  EXPECT_THAT([&] { compile([&] { return model(x); })(); }, names_the_omission());
  const auto cell = [&](const Tensor& h, std::tuple<>) { return std::pair(model(h), h); };
  EXPECT_THAT([&] { scan(cell, x, {}, {.length = 2}); }, names_the_omission());

  const auto pure = std::make_unique<nn::PureModule<Model>>(make, use);
  EXPECT_THAT([&] { (*pure)(x); }, names_the_omission());
}

TEST(Omission, OfALayer) {
  expect_refused(+new_layer, [](nn::Linear& layer, const Tensor& x) { return layer(x); });
  expect_refused(+new_layer, [](nn::Linear& layer, const Tensor& x) { return layer.forward(x); });
  expect_refused(
      +[] { return nn::Dropout(); }, [](nn::Dropout& drop, const Tensor& x) { return drop(x); });
}

TEST(Omission, OfState) {
  expect_refused(
      +[] { return Parameter(ones({1})); }, [](Parameter& w, const Tensor& x) { return w * x; });
  expect_refused(
      +[] { return Buffer(ones({1})); }, [](Buffer& last, const Tensor& x) { return x + last; });
  Forgetful<Buffer> writer([] { return Buffer(ones({1})); },
                           [](Buffer& last, const Tensor& x) {
                             last = x;
                             return x;
                           });
  EXPECT_THAT([&] { writer(ones({1})); }, fails_with("a Buffer f32[1]"));
}

TEST(Omission, OfAContainer) {
  using Layers = std::vector<nn::Linear>;
  expect_refused(+new_layers, [](Layers& layers, const Tensor& x) { return layers[1](x); });
  expect_refused(+new_layers,
                 [](Layers& layers, const Tensor& x) { return nn::scan_layers(layers, x); });
  expect_refused(
      +[] { return std::make_unique<Parameter>(ones({1})); },
      [](std::unique_ptr<Parameter>& w, const Tensor& x) { return *w * x; });
}

template <class Member>
void expect_refused_through_forward(Member (*make)(), typename Forgetful<Member>::Use use) {
  Forgetful<Member> model(make, use);
  SGD optimizer(model);
  const auto train = [&] { optimizer.update(grad(sum(model.forward(ones({1}))), model)); };
  EXPECT_THAT(train, names_the_omission());
  EXPECT_THAT([&] { compile(train)(); }, names_the_omission());
}

TEST(Omission, IsFoundWhenForwardIsCalledDirectly) {
  expect_refused_through_forward(+new_layer,
                                 [](nn::Linear& layer, const Tensor& x) { return layer(x); });
  expect_refused_through_forward(
      +[] { return Parameter(ones({1})); }, [](Parameter& w, const Tensor& x) { return w * x; });
  expect_refused_through_forward(
      +new_layers, [](std::vector<nn::Linear>& layers, const Tensor& x) { return layers[0](x); });
}

struct Borrower : nn::Module<Borrower> {
  explicit Borrower(nn::Linear* layer) : other(layer) {}
  void fields(auto& visit) { visit("own", own); }
  Tensor forward(const Tensor& x) { return nn::Dropout(0)((*other)(own(x)) + other->bias); }
  Tensor forward(const Tensor& x, std::vector<nn::Linear>& heads) { return heads[0](own(x)); }

  nn::Linear own{1, 1};
  nn::Linear* other;
};

struct Siblings : nn::Module<Siblings> {
  Borrower first{nullptr};
  std::vector<nn::Linear> layers = new_layers();
  Siblings() { first.other = layers.data(); }
  void fields(auto& visit) {
    visit("first", first);
    visit("layers", layers);
  }
  Tensor forward(const Tensor& x) { return first(x); }
};

TEST(Omission, ALayerThatIsAnothersIsNone) {
  const Tensor x = ones({1});
  const auto older = std::make_unique<nn::Linear>(1, 1);
  for (Parameter* parameter : {&older->weight, &older->bias}) parameter->freeze();
  Borrower borrower(older.get());
  EXPECT_EQ(grad(sum(borrower(x)), borrower).size(), 2);

  const auto younger = std::make_unique<nn::Linear>(1, 1);
  const SGD optimizer(*younger);
  borrower.other = younger.get();
  EXPECT_EQ(grad(sum(borrower(x)), borrower).size(), 2);

  std::vector<nn::Linear> heads = new_layers();
  EXPECT_EQ(grad(sum(borrower(x, heads)), borrower).size(), 2);

  Siblings siblings;
  EXPECT_EQ(grad(sum(siblings(x)), siblings).size(), 4);
}

TEST(Omission, OfWhatWasMovedInOrBorrowedShowsOnceItMatters) {
  const Tensor x = ones({1});
  const auto older = std::make_unique<nn::Linear>(1, 1);
  Borrower borrower(nullptr);
  nn::Linear local(1, 1);
  static nn::Linear fixed(1, 1);
  for (nn::Linear* layer : {older.get(), &local, &fixed}) {
    borrower.other = layer;
    const Tensor loss = sum(borrower(x));
    EXPECT_THAT([&] { grad(loss, borrower); }, fails_with("fields()"));
  }
  borrower.other = older.get();
  borrower.eval();
  EXPECT_THAT([&] { borrower(x); }, fails_with("fields()"));
  older->eval();
  EXPECT_EQ(grad(sum(borrower(x)), borrower).size(), 2);
}

TEST(Omission, ATeacherBesideTheModelIsNone) {
  const Tensor x = ones({1});
  Borrower student(nullptr);
  student.other = &student.own;
  nn::Linear local(1, 1);
  EXPECT_EQ(grad(sum(student.forward(x) - local(x)), student).size(), 2);
  const auto on_heap = std::make_unique<nn::Linear>(1, 1);
  EXPECT_EQ(grad(sum(student(x) - (*on_heap)(x)), student).size(), 2);
}

struct SelfTraining : nn::Module<SelfTraining> {
  nn::Linear layer{1, 1};
  std::optional<Parameter> late;
  Parameter tied;
  SGD optimizer{layer};
  SelfTraining() { tied.tie(layer.weight); }
  void fields(auto& visit) {
    visit("layer", layer);
    visit("late", late);
  }
  void forward(const Tensor& x) {
    if (!late) late.emplace(ones({1}));
    optimizer.update(grad(sum(layer(x) * tied * *late), layer));
  }
};

TEST(Omission, TiedStateLateFieldsAndAnOptimizerAreNone) {
  SelfTraining model;
  const Tensor before = evaluate(model.layer.bias);
  model(ones({1}));
  EXPECT_NE(values(model.layer.bias), values(before));
}

}  // namespace
}  // namespace gradatim
