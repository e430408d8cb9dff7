// Stacks of alike layers, which are compiled once, against the same code with every op inlined.
#include <gradatim/gradatim.h>

#include "support/budget.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kLayers = 9;
constexpr std::int64_t kRows = 2;
constexpr std::int64_t kWidth = 64;

enum class Kind : std::uint8_t { plain, dropout, scan, lookup, table, post_norm, softmax };

// Unmarked layers are shared too, unless their scopes differ.
enum class Form : std::uint8_t { pure, unmarked, inlined };

struct Block : nn::Module<Block> {
  explicit Block(Kind kind) : kind(kind) {}

  Kind kind;
  std::string label = "silu";
  nn::Linear mix{kWidth, kWidth, {.bias = false}};
  nn::Linear up{kWidth, 6 * kWidth, {.bias = false}};
  nn::Linear down{6 * kWidth, kWidth, {.bias = false}};
  void fields(auto& visit) {
    visit("kind", kind);
    visit("label", label);
    visit("mix", mix);
    visit("up", up);
    visit("down", down);
  }

  Tensor activation(const Tensor& x) const {
    const auto scope = trace_scope(label);
    return silu(x);
  }

  Tensor forward(Tensor x, const Tensor& rows) {
    if (kind == Kind::softmax) x = x + log(stop_gradient(x));
    x = x + mix(kind == Kind::post_norm ? x : rms_norm(x, {}, 1e-5));
    const Tensor h = activation(up(rms_norm(x, {}, 1e-5)));
    switch (kind) {
      case Kind::plain: break;
      case Kind::dropout: return x + down(dropout(h, 0.25));
      case Kind::scan: {
        const auto cell = [](const Tensor& carry, const Tensor& row) {
          const Tensor next = tanh(carry + row);
          return std::pair{next, next};
        };
        return x + down(scan(cell, zeros({6 * kWidth}), h).second);
      }
      case Kind::lookup: return x + down(take(h, rows));
      case Kind::table: return x + down(h * cumsum(cos(astype(unsqueeze(rows, 1), h.dtype())), 0));
      case Kind::post_norm: return layer_norm(x + down(h), {}, {}, 1e-5);
      // Most of these weights are subnormal, which only their logarithm can tell.
      case Kind::softmax: return softmax(tanh(down(h)) - 90 * (arange(kWidth) > 0));
    }
    return x + down(h);
  }
};

struct Stack : nn::Module<Stack> {
  Stack(Kind kind, Form form) {
    manual_seed(0);
    for (int i = 0; i < kLayers; ++i) {
      blocks.emplace_back(kind).mark_pure(form == Form::pure);
      if (form == Form::inlined) blocks.back().label += std::to_string(i);
    }
  }

  std::vector<Block> blocks;
  void fields(auto& visit) { visit("blocks", blocks); }

  Tensor forward(Tensor x, const Tensor& rows) {
    for (Block& block : blocks) x = block(x, rows);
    return mean(square(x));
  }
};

struct Training {
  Training(Kind kind, Form form, double clip = 0)
      : model(kind, form), optimizer(model, {.lr = 1e-3, .clip = clip}) {}

  auto function() {
    return [this](const Tensor& rows) {
      Tensor loss = model(x, rows);
      optimizer.update(grad(loss, model));
      return loss;
    };
  }

  // The losses of two steps, and then the weights at both ends.
  std::vector<float> run(const CompileOptions& options) {
    auto step = compile(function(), options);
    const Tensor losses = stack({step(rows), step(rows)}, 0);
    report = step.report();
    const auto first_row = [](const Tensor& weight) { return select(weight, 0, 0); };
    return floats(concat({losses, first_row(model.blocks.front().up.weight),
                          first_row(model.blocks.back().down.weight)},
                         0));
  }

  Stack model;
  AdamW optimizer;
  Tensor x = evaluate(astype(1.5 + wavy({kRows, kWidth}), DType::f32));
  Tensor rows = tensor(std::vector<std::int64_t>{1, 0}, {kRows});
  Report report;
};

// Each layer has three updates, and a call each way.
constexpr int kUpdateCalls = 3 * kLayers;
// The first needs no gradient for its input, and so is not like the rest.
constexpr int kLayerCalls = 2 * (kLayers - 1);

struct Case {
  const char* name;
  Kind kind;
  bool is_shared;
  double clip = 0;
  DType precision = DType::f32;
};

class Layers : public testing::TestWithParam<Case> {};

TEST_P(Layers, TrainAsInlinedOnesDoInNoMoreMemory) {
  const auto [name, kind, is_shared, clip, precision] = GetParam();
  Training plain(kind, Form::inlined, clip);
  const std::vector<float> expected = plain.run({.precision = precision});
  EXPECT_EQ(plain.report.shared_calls, kUpdateCalls);
  for (const Form form : {Form::pure, Form::unmarked}) {
    SCOPED_TRACE(form == Form::pure ? "pure" : "unmarked");
    Training alike(kind, form, clip);
    EXPECT_THAT(alike.run({.precision = precision}),
                testing::Pointwise(testing::FloatNear(1e-6), expected));
    EXPECT_EQ(alike.report.shared_calls, kUpdateCalls + (is_shared ? kLayerCalls : 0));
    // The first layer is inlined, and has a table of its own.
    EXPECT_LE(alike.report.arena_bytes, plain.report.arena_bytes + (kind == Kind::table ? 64 : 0));
  }
}

INSTANTIATE_TEST_SUITE_P(Of, Layers,
                         testing::Values(Case{"plain", Kind::plain, true},
                                         Case{"clipped_bf16", Kind::plain, true, 0.01, DType::bf16},
                                         Case{"dropout", Kind::dropout, true},
                                         Case{"scan", Kind::scan, true},
                                         Case{"lookup", Kind::lookup, true},
                                         Case{"common_table", Kind::table, true},
                                         Case{"post_norm", Kind::post_norm, false},
                                         Case{"softmax", Kind::softmax, false}),
                         [](const auto& test) { return test.param.name; });

TEST(SharedUpdates, GiveTheBitsOfInlinedOnes) {
  Training inlined(Kind::plain, Form::inlined, /*clip=*/0.01);
  const std::vector<float> expected = inlined.run({.check_nan = true});
  EXPECT_EQ(inlined.report.shared_calls, 0);
  EXPECT_EQ(Training(Kind::plain, Form::inlined, /*clip=*/0.01).run({}), expected);
}

TEST(SharedLayers, KeepTheirOwnScopesAndLines) {
  Training training(Kind::scan, Form::pure);
  auto step = compile(training.function());
  step.prepare(training.rows);
  Training plain(Kind::scan, Form::inlined);
  auto inlined = compile(plain.function());
  inlined.prepare(plain.rows);
  for (const char* stage : {"optimized", "plan"}) {
    for (const char* scope : {"blocks.3.up", "blocks.7.down"})
      EXPECT_EQ(count_of(step.ir(stage), scope), count_of(inlined.ir(stage), scope)) << stage;
  }
  EXPECT_EQ(count_of(step.ir("optimized"), "sealed"), 0);
  EXPECT_EQ(count_of(step.ir("plan"), "unknown line"), 0);
  EXPECT_EQ(step.report().saved.size(), inlined.report().saved.size());
}

TEST(SharedLayers, ABadIndexChangesNoState) {
  Training training(Kind::lookup, Form::pure);
  const Parameter& weight = training.model.blocks.back().down.weight;
  const std::vector<float> before = floats(weight);
  auto step = compile(training.function());
  EXPECT_THAT([&] { step(training.rows + 1); },
              ThrowsMessage<Error>(AllOf(HasSubstr("index 2"), HasSubstr("in blocks.0"))));
  EXPECT_EQ(floats(weight), before);
}

TEST(SharedLayers, GiveWayToABudgetThatTheyDoNotFit) {
  Training fast(Kind::dropout, Form::pure);
  const std::vector<float> expected = fast.run({});
  Training same(Kind::dropout, Form::pure);
  same.run({.memory_budget = fast.report.peak_bytes()});
  EXPECT_EQ(same.report.shared_calls, fast.report.shared_calls);

  Training tight(Kind::dropout, Form::pure);
  const std::int64_t least = least_budget(tight.function(), {}, tight.rows);
  ASSERT_LT(least, fast.report.peak_bytes());
  EXPECT_EQ(tight.run({.memory_budget = least}), expected);
  EXPECT_LE(tight.report.peak_bytes(), least);
}

}  // namespace
}  // namespace gradatim
