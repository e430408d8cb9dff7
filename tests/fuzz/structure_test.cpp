// Random training steps, each run in two ways that must agree: with scans, checkpoints and pure
// functions, compiled under a budget; and as plain loops and calls, interpreted. Unlike the
// fuzzer's, this comparison does not take the gradients of those on trust.
#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include "backends/backend.h"
#include "fuzz/seeds.h"
#include "oracle/dice.h"
#include "oracle/trial.h"
#include "passes/by_layers.h"
#include "support/budget.h"
#include "support/thread_ranks.h"
#include "tensor/capture.h"

namespace gradatim::oracle {
namespace {

using Tensors = std::vector<Tensor>;

// What a block may read. h and x are [batch, width].
struct Given {
  Tensor h, x;
  Tensors weights;
  Tensor bias;

  Given with(const Tensor& next) const { return {next, x, weights, bias}; }
  void fields(auto& visit) {
    visit("h", h);
    visit("x", x);
    visit("weights", weights);
    visit("bias", bias);
  }
};

using Block = std::function<Tensor(const Given&)>;

struct Sizes {
  std::int64_t length, batch, width;
};

// Two with equal seeds make the same blocks.
class Maker {
 public:
  Maker(std::uint64_t seed, bool is_plain, Sizes sizes, Buffer& counter)
      : dice_(seed), is_plain_(is_plain), sizes_(sizes), counter_(counter) {}

  // `steps` is how often the block will run.
  Block sequence(std::int64_t steps, bool may_assign, int depth) {
    std::vector<Block> blocks;
    for (int count = 1 + dice_.below(3); count > 0; --count) {
      blocks.push_back(depth < 3 && dice_.chance(depth == 0 ? 0.8 : 0.3)
                           ? nested(steps, may_assign, depth + 1)
                           : simple(may_assign));
    }
    return [blocks](Given given) {
      for (const Block& block : blocks) given.h = block(given);
      return given.h;
    };
  }

 private:
  Block simple(bool may_assign) {
    const int w = dice_.below(3);
    switch (dice_.below(may_assign ? 15 : 13)) {
      case 0: return [w](const Given& g) { return tanh(matmul(g.h, g.weights[w]) + g.bias); };
      case 1: return [w](const Given& g) { return tanh(linear(g.h, g.weights[w]) + g.x); };
      case 2:
        return [w](const Given& g) { return g.h * sigmoid(linear(g.x, g.weights[w], g.bias)); };
      case 3: return [w](const Given& g) { return tanh(matmul(g.h, g.weights[w] * exp(g.bias))); };
      case 4: return [](const Given& g) { return dropout(g.h, 0.25) + 0.1 * g.x; };
      case 5: return [](const Given& g) { return layer_norm(g.h + g.x, g.bias, {}, 1.0); };
      case 6: return [](const Given& g) { return g.h - 0.5 * mean(g.h, 0, true); };
      case 7: return [](const Given& g) { return softmax(g.h) + g.x * g.bias; };
      case 8: return [](const Given& g) { return tanh(g.h * stop_gradient(g.h) + g.x); };
      case 9:
        return [](const Given& g) {
          return concat({slice(g.x, 1, 1, g.x.size(1)), tanh(slice(g.h, 1, 0, 1))}, 1) * g.h;
        };
      case 10:
        return [w](const Given& g) {
          const Tensor columns = transpose(take(g.weights[w], argmax(g.h, 1), 1));
          return tanh(g.h + take(g.weights[w], argmax(g.x, 1)) * columns);
        };
      case 11:
        return [w](const Given& g) {
          return tanh(sum(unsqueeze(g.h, 1) * g.weights[w] * unsqueeze(g.x, 2), 2));
        };
      case 12:
        return [](const Given& g) {
          const Tensor frozen = (NoGrad(), tanh(g.h));
          return frozen * g.bias + 0.5 * g.h;
        };
      default:
        return [&counter = counter_](const Given& g) {
          Tensor scaled = g.h * cos(counter);
          counter += 1 + mean(g.h);
          return scaled;
        };
    }
  }

  Block nested(std::int64_t steps, bool may_assign, int depth) {
    const int kind = dice_.below(4);
    if (kind >= 2) return loop(steps, depth);
    Block inner = sequence(steps, may_assign && kind == 0, depth);
    if (is_plain_) return inner;
    return kind == 0 ? Block(checkpoint(std::move(inner))) : Block(assume_pure(std::move(inner)));
  }

  Block loop(std::int64_t steps, int depth) {
    const std::int64_t length = steps == 1 ? sizes_.length : 1 + dice_.below(steps < 20 ? 3 : 1);
    const Block cell = sequence(steps * length + 1, /*may_assign=*/false, depth);
    const Block readout = dice_.chance(0.5) ? simple(false) : [](const Given& g) { return g.h; };
    const bool reverse = dice_.chance(0.3);
    const int used = dice_.below(3);
    return [=, is_plain = is_plain_](const Given& outer) {
      const Tensor xs = sin(reshape(arange(length, DType::f64), {length, 1, 1}) + outer.x);
      const auto step = [&](const Tensor& h, const Tensor& x) {
        Given given{h, x, outer.weights, outer.bias};
        const Tensor next = cell(given);
        return std::pair{next, readout(given.with(next))};
      };
      std::pair<Tensor, Tensor> result = {outer.h, {}};
      if (is_plain) {
        Tensors ys(length);
        for (std::int64_t done = 0; done < length; ++done) {
          const std::int64_t t = reverse ? length - 1 - done : done;
          std::tie(result.first, ys[t]) = step(result.first, select(xs, 0, t));
        }
        result.second = stack(ys, 0);
      } else {
        result = scan(step, outer.h, xs, {.reverse = reverse});
      }
      const Tensor summary = mean(result.second * xs, 0);
      return used == 0 ? result.first : used == 1 ? summary : result.first * summary;
    };
  }

  Dice dice_;
  bool is_plain_;
  Sizes sizes_;
  Buffer& counter_;
};

class Structure : public testing::TestWithParam<std::uint64_t> {};

TEST_P(Structure, ChangesNoResult) {
  Dice dice(~GetParam());
  const bool is_large = dice.chance(0.15);
  const Sizes sizes = {is_large ? dice.pick({24, 37}) : dice.pick({1, 2, 5, 17, 20}),
                       is_large ? dice.pick({16, 48}) : dice.pick({1, 2, 3, 4, 8}),
                       is_large ? dice.pick({24, 33}) : dice.pick({2, 4, 8, 17})};
  const auto data = [&](Shape shape) {
    return to_tensor(dice.array({DType::f64, std::move(shape)}, -0.5, 0.5));
  };
  Given given{
      data({sizes.batch, sizes.width}), data({sizes.batch, sizes.width}), {}, data({sizes.width})};
  for (int i = 0; i < 3; ++i) given.weights.push_back(data({sizes.width, sizes.width}));
  Tensors targets = {given.h,          given.x,          given.bias,
                     given.weights[0], given.weights[1], given.weights[2]};
  std::erase_if(targets, [&](const Tensor& x) { return &x != targets.data() && dice.chance(0.2); });
  const bool twice = !is_large && dice.chance(0.25);

  Buffer counter(scalar(0.0));
  const auto step_of = [&](bool is_plain) {
    return [&, model = Maker(GetParam(), is_plain, sizes, counter).sequence(1, true, 0)] {
      Tensor loss = sum(sin(model(given)));
      Tensors results = grad(loss, targets, {.allow_unused = true});
      if (twice)
        results = grad(sum(square(results.front())) + sum(sin(results.back())), targets,
                       {.allow_unused = true});
      results.push_back(loss);
      results.push_back(counter + rand({}, DType::f64));
      return results;
    };
  };

  manual_seed(GetParam());
  Tensors inputs;
  Trial plain{.graph = capture(inputs, step_of(true)())};
  for (const Tensor& input : inputs) plain.inputs.push_back(to_array(input));
  const Results expected = run_interpreted(plain);

  manual_seed(GetParam());
  counter = scalar(0.0);
  const auto function = step_of(false);
  CompileOptions options{
      .threads = 1 + dice.below(4), .record_once = dice.chance(0.2), .device = test_device()};
  if (dice.chance(0.6)) {
    options.memory_budget = static_cast<std::int64_t>(
        static_cast<double>(least_budget(function, options)) * dice.pick({1.0, 1.1, 1.4}));
  }
  auto step = compile(function, options);
  const Tensors results = step();
  if (options.memory_budget > 0) {
    EXPECT_LE(step.report().peak_bytes(), options.memory_budget);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::vector<double> right = to_tensor(expected[i]).to_vector<double>();
    const double size = std::abs(std::ranges::max(right, {}, [](double x) { return std::abs(x); }));
    ASSERT_THAT(results[i].to_vector<double>(),
                testing::Pointwise(testing::DoubleNear(1e-7 * (1e-3 + size)), right))
        << "result " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Seed, Structure, seeds(/*fewer=*/5), testing::PrintToStringParamName());

using StructureInLayers = Structure;

// A random block is the layer of a stack, which is planned once whatever that costs in time.
TEST_P(StructureInLayers, ChangesNoResult) {
  Dice dice(~GetParam());
  const Sizes sizes = {dice.pick({1, 2, 5}), dice.pick({1, 2, 3}), dice.pick({2, 4, 7})};
  const auto data = [&](Shape shape) {
    return to_tensor(dice.array({DType::f64, std::move(shape)}, -0.5, 0.5));
  };
  Buffer counter(scalar(0.0));
  Block layer = assume_pure(Maker(GetParam(), false, sizes, counter).sequence(1, false, 0));
  if (dice.chance(0.2)) layer = checkpoint(std::move(layer));

  Given given{data({sizes.batch, sizes.width}), data({sizes.batch, sizes.width})};
  const bool ties_bias = dice.chance(0.2);
  Tensors targets = {given.h};
  for (int i = 0; i < 4; ++i) {
    if (i == 0 || !ties_bias) given.bias = targets.emplace_back(data({sizes.width}));
    given.weights.clear();
    for (int w = 0; w < 3; ++w)
      given.weights.push_back(targets.emplace_back(data({sizes.width, sizes.width})));
    given.h = layer(given);
  }
  Tensors results = grad(sum(sin(given.h)), targets, {.allow_unused = true});
  results.push_back(given.h);
  const Trial trial = record({}, results);

  passes::DeviceSpec device = backends::backend_for(Device::cpu(), 1 + dice.below(2))->spec();
  device.sharing = {.least_layers = 2, .most_slowdown = 1e9};
  const auto plan = passes::plan_by_layers(trial.graph, device, DType::f32);
  if (!plan) GTEST_SKIP() << "the stack is inlined";
  const Results expected = run_interpreted(trial);
  const Results found = run_interpreted({plan->fused, trial.inputs});
  for (std::size_t i = 0; i < results.size(); ++i) {
    ASSERT_THAT(
        to_tensor(found[i]).to_vector<double>(),
        testing::Pointwise(testing::DoubleNear(1e-9), to_tensor(expected[i]).to_vector<double>()))
        << "result " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Seed, StructureInLayers, seeds(/*fewer=*/5),
                         testing::PrintToStringParamName());

using StructureOnRanks = Structure;

// Every block treats the rows of its batch alone or sums over them, so none may be refused.
TEST_P(StructureOnRanks, TrainsAsOneProcess) {
  Dice choices(~GetParam());
  const int size = choices.pick({2, 3, 4});
  const Sizes sizes = {choices.pick({1, 2, 5, 17}), size * choices.pick({1, 2, 5}),
                       choices.pick({2, 4, 7, 17})};
  const bool is_squeezed = choices.chance(0.4);
  const bool twice = choices.chance(0.15);
  const auto train = [&](CompileOptions options) {
    Dice dice(GetParam());
    const auto data = [&](Shape shape) {
      return to_tensor(dice.array({DType::f64, std::move(shape)}, -0.5, 0.5));
    };
    const Tensor h = data({sizes.batch, sizes.width});
    const Tensor x = data({sizes.batch, sizes.width});
    std::vector<Parameter> weights;
    for (int i = 0; i < 3; ++i) weights.emplace_back(data({sizes.width, sizes.width}));
    Parameter bias(data({sizes.width}));
    const std::vector<Parameter*> parameters = {weights.data(), &weights[1], &weights[2], &bias};
    SGD optimizer(parameters, {.lr = 0.1, .momentum = 0.5, .clip = 1});
    Buffer counter(scalar(0.0));
    const auto function = [&,
                           model = Maker(GetParam(), false, sizes, counter).sequence(1, true, 0)] {
      const Mesh mesh = {{"data", size}};
      const Given given{mark_sharding(h, mesh, {"data"}), mark_sharding(x, mesh, {"data"}),
                        Tensors(weights.begin(), weights.end()), bias};
      // A random model may use no parameter, and an update with no gradients is an error.
      Tensor loss = sum(sin(model(given))) + sum(square(bias));
      if (twice) loss = loss + sum(square(grad(loss, given.h, {.allow_unused = true})));
      return loss + optimizer.update(grad(loss, parameters));
    };
    manual_seed(GetParam());
    if (is_squeezed) options.memory_budget = least_budget(function, options);
    auto step = compile(function, options);
    Tensors results = {step(), step(), counter};
    for (const Parameter* parameter : parameters) results.push_back(*parameter);
    for (Tensor& result : results) result = reshape(result, {-1});
    return concat(results, 0).to_vector<double>();
  };

  const std::vector<double> expected = train({.threads = 1});
  const Sharding sharding = choices.chance(0.7) ? Sharding::zero3 : Sharding::data;
  const int threads = choices.pick({1, 1, 2});
  on_ranks(size, [&](const Ranks& ranks) {
    EXPECT_THAT(
        train({.threads = threads, .sharding = sharding, .ranks = ranks}),
        testing::Pointwise(testing::DoubleNear(1e-8 * (1 + std::abs(expected[0]))), expected));
  });
}

INSTANTIATE_TEST_SUITE_P(Seed, StructureOnRanks, seeds(/*fewer=*/15),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gradatim::oracle
