// Random cells under `scan` on the GPU, with their gradients, against the plain loop in the
// interpreter.
#include <gradatim/gradatim.h>

#include "cuda/expect_trial.h"
#include "fuzz/seeds.h"
#include "oracle/dice.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

class RandomCell {
 public:
  using Tensors = std::vector<Tensor>;

  explicit RandomCell(std::uint64_t seed) : seed_(seed), data_(seed) {
    dtype_ = data_.chance(0.25) ? DType::f64 : DType::f32;
    length_ = data_.pick({1, 2, 3, 4});
    reverse_ = data_.chance(0.3);
    batch_ = data_.pick({1, 2, 3, 4, 6});
    is_batch_first_ = data_.chance(0.25);
    const std::int64_t width = data_.pick({1, 3, 8, 12, 20, 33, 48});
    add_input(is_batch_first_ ? Shape{batch_, length_, width} : Shape{length_, batch_, width});
    carries_ = data_.pick({1, 1, 2});
    for (std::size_t i = 0; i < carries_; ++i) add_input({batch_, data_.pick({2, 8, 16, 20, 36})});
    // The state of a state-space layer, whose channels are rows too.
    if (data_.chance(0.25)) {
      add_input({batch_, data_.pick({6, 24, 48}), data_.pick({3, 8, 16})});
      ++carries_;
    }
    // A first run makes the weights.
    results(inputs_, /*is_scan=*/false);
  }

  const Tensors& inputs() const { return inputs_; }

  // The last carries, the ys, and the gradients of all the inputs.
  Tensors results(Tensors inputs, bool is_scan) {
    const Tensor xs = is_batch_first_ ? transpose(inputs[0], 0, 1) : inputs[0];
    Tensors carry(inputs.begin() + 1, inputs.begin() + 1 + carries_);
    const auto cell = [&](const Tensors& state, const Tensor& x) {
      return Step(*this, inputs).run(state, x);
    };
    Tensor ys;
    if (is_scan) {
      std::tie(carry, ys) = scan(cell, carry, xs, {.reverse = reverse_});
    } else {
      Tensors each(length_);
      for (std::int64_t done = 0; done < length_; ++done) {
        const std::int64_t t = reverse_ ? length_ - 1 - done : done;
        std::tie(carry, each[t]) = cell(carry, select(xs, 0, t));
      }
      ys = stack(each, 0);
    }
    Tensors all = carry;
    all.push_back(ys);
    Tensor loss = zeros({}, dtype_);
    for (const Tensor& result : all) loss += sum(sin(result));
    for (const Tensor& input : inputs) loss += sum(input);
    for (const Tensor& gradient : grad(loss, inputs)) all.push_back(gradient);
    return all;
  }

 private:
  // Makes the same choices every time.
  class Step {
   public:
    Step(RandomCell& cell, Tensors& inputs)
        : cell_(cell), inputs_(inputs), next_weight_(1 + cell.carries_), dice_(~cell.seed_) {}

    std::pair<Tensors, Tensor> run(Tensors state, const Tensor& x) {
      made_ = {x};
      for (const Tensor& carry : state) {
        if (carry.rank() == 2) made_.push_back(carry);
      }
      for (int count = 1 + dice_.below(5); count > 0; --count) made_.push_back(any_op());
      for (Tensor& carry : state) {
        if (carry.rank() == 3) {
          carry = update_channels(carry);
        } else {
          const Tensor next = of_width(made_.back(), carry.size(1));
          made_.push_back(carry = dice_.chance(0.5) ? tanh(next) : carry * 0.5 + next * 0.25);
        }
      }
      const Tensor y = dice_.chance(0.5) ? made_.back() : any();
      return {state, dice_.chance(0.15) ? sum(y, 0) : y};
    }

   private:
    Tensor any() { return dice_.pick(made_); }

    Tensor weight(const Shape& shape) {
      if (next_weight_ == inputs_.size()) inputs_.push_back(cell_.add_input(shape));
      return inputs_[next_weight_++];
    }

    Tensor project(const Tensor& x, std::int64_t width) {
      const double scale = 1 / std::sqrt(x.size(1));
      if (dice_.chance(0.5)) return matmul(x, weight({x.size(1), width})) * scale;
      const Tensor matrix = weight({width, x.size(1)});
      return linear(x, matrix, weight({width})) * scale;
    }

    Tensor of_width(const Tensor& x, std::int64_t width) {
      return x.size(1) == width && dice_.chance(0.7) ? x : project(x, width);
    }

    Tensor any_op() {
      const Tensor a = dice_.chance(0.5) ? made_.back() : any();
      const std::int64_t width = a.size(1);
      switch (dice_.below(15)) {
        case 0: return sigmoid(a) * of_width(any(), width);
        case 1: return layer_norm(concat({a, any(), cos(a)}, 1));
        case 2: return softmax(a);
        case 3: return dropout(a, 0.25);
        case 4: return concat({any(), a}, 1);
        case 5: return slice(a, 1, width / 3, width, 2);
        case 6: return flip(a, 1) * weight({width});
        case 7: return cumsum(a, 1) / width;
        case 8: return a - gather(a, 1, argmax(a, 1, /*keep_dims=*/true));
        case 9: return topk(a, (width + 1) / 2).values;
        case 10: return where(a > 0, a, amax(any(), 1, /*keep_dims=*/true));
        // The rows meet, but are few enough for one block.
        case 11: return a - mean(a, 0, /*keep_dims=*/true);
        case 12: {
          const Tensors gates = chunk(project(a, 2 * dice_.pick({4, 10, 40})), 2, 1);
          return sigmoid(gates[0]) * tanh(gates[1]);
        }
        default: return tanh(project(a, dice_.pick({1, 5, 16, 32, 70})));
      }
    }

    Tensor update_channels(const Tensor& state) {
      // With the xs alone, the channels never meet.
      const Tensor source = dice_.chance(0.7) ? made_.front() : any();
      const Tensor value = unsqueeze(project(source, state.size(1)), 2);
      const Tensor key = unsqueeze(project(source, state.size(2)), 1);
      const Tensor decay = sigmoid(value * weight({state.size(1), state.size(2)}));
      const Tensor next = decay * state + value * key;
      made_.push_back(dice_.chance(0.5) ? sum(next * key, 2)
                                        : squeeze(matmul(next, transpose(key)), 2));
      return next;
    }

    RandomCell& cell_;
    Tensors& inputs_;
    std::size_t next_weight_;
    oracle::Dice dice_;
    Tensors made_;
  };

  Tensor add_input(const Shape& shape) {
    return inputs_.emplace_back(oracle::to_tensor(data_.array({dtype_, shape}, -1, 1)));
  }

  std::uint64_t seed_;
  oracle::Dice data_;
  DType dtype_;
  std::int64_t length_;
  bool reverse_;
  std::int64_t batch_;
  bool is_batch_first_;
  std::size_t carries_;
  // The xs, the carries, and then the weights.
  Tensors inputs_;
};

class RandomCells : public testing::TestWithParam<std::uint64_t> {};

TEST_P(RandomCells, AreOneKernelEachWayAndFollowThePlainLoop) {
  RandomCell cell(GetParam());
  const std::vector<Tensor>& inputs = cell.inputs();
  manual_seed(1);
  const oracle::Trial loop = oracle::record(inputs, cell.results(inputs, /*is_scan=*/false));

  auto step = compile([&](const std::vector<Tensor>& x) { return cell.results(x, true); },
                      {.device = Device::cuda()});
  manual_seed(1);
  expect_trial(loop, step(inputs));
  const std::string plan = step.ir("plan");
  EXPECT_EQ(count_of(plan, "(scan_"), count_of(plan, " steps, ")) << plan;
}

INSTANTIATE_TEST_SUITE_P(Seed, RandomCells, oracle::seeds());

}  // namespace
}  // namespace gradatim
