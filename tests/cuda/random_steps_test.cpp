// Random steps that read and write state, on the GPU against the CPU. Some calls fail, and the
// state is shuffled between them. So they check the order of launches, predication and reused
// graphs.
#include <gradatim/gradatim.h>

#include <random>

#include "support/tensors.h"

namespace gradatim {
namespace {

class RandomStep {
 public:
  explicit RandomStep(unsigned seed) : seed_(seed), width_(seed % 4 == 0 ? 20 : 4) {
    manual_seed(seed);
    for (int i = 0; i < 6; ++i) state_.emplace_back(randn({width_, width_}));
  }

  // The codes of the errors, and then all the values that were kept.
  Values run_on(Device device) {
    auto step = compile(std::bind_front(&RandomStep::record, this),
                        {.threads = 1, .record_once = seed_ % 2 == 0, .device = device});
    std::mt19937 dice(seed_);
    Tensor x = evaluate(randn({width_, width_}));
    Values seen;
    std::vector<Tensor> kept;
    for (int call = 0; call < 7; ++call) {
      std::vector<std::int64_t> indices(width_);
      for (std::int64_t& index : indices) index = dice() % width_;
      if (call == 4) indices[1] = width_;
      try {
        const std::vector<Tensor> results = step(x, tensor(indices, {width_}), scalar(call != 3));
        kept.push_back(results[0]);
        if (dice() % 2 == 0) x = results[1];
      } catch (const Error& error) {
        seen.push_back(static_cast<int>(error.code()));
      }
      Buffer& a = state_[dice() % state_.size()];
      const Buffer& b = state_[dice() % state_.size()];
      switch (dice() % 8) {
        case 0: kept.push_back(a.value()); break;
        case 1: a = b.value(); break;
        case 2: a = x; break;
        case 3: x = a.value(); break;
        default: break;
      }
    }
    for (const Buffer& buffer : state_) kept.push_back(buffer.value());
    for (const Tensor& tensor : kept) std::ranges::copy(values(tensor), std::back_inserter(seen));
    return seen;
  }

 private:
  // The same ops in every call.
  std::vector<Tensor> record(const Tensor& x, const Tensor& indices, const Tensor& is_fine) {
    std::mt19937 dice(~seed_);
    std::vector<Tensor> made{x};
    const auto any = [&] {
      return dice() % 2 == 0 ? state_[dice() % state_.size()].value() : made[dice() % made.size()];
    };
    for (int i = 0; i < 22; ++i) {
      const Tensor a = any();
      const Tensor b = any();
      Tensor result = a * 0.5 + b * 0.25;
      switch (dice() % 12) {
        case 0: result = a; break;
        case 1: result = transpose(a); break;
        case 2: result = tanh(matmul(a, b) / width_); break;
        case 3: result = take(a, indices); break;
        case 4: result = scatter_add(a, 0, broadcast_to(indices, a.shape()), b * 0.1); break;
        case 5: result = cumsum(a, 0) / width_; break;
        case 6: result = a - mean(b, 1, /*keep_dims=*/true); break;
        case 7: check(is_fine, "not fine"); break;
        case 8: result = crossed_scan(a, b, any()); break;
        default: break;
      }
      if (dice() % 2 == 0) {
        state_[dice() % state_.size()] = result;
      } else {
        made.push_back(result);
      }
    }
    return {any(), any()};
  }

  // Each carry is updated from the other, by the same kernel.
  static Tensor crossed_scan(const Tensor& a, const Tensor& b, const Tensor& xs) {
    const auto cell = [](const std::pair<Tensor, Tensor>& carry, const Tensor& x) {
      const auto& [u, v] = carry;
      return std::pair{std::pair{v * 0.5 + x * 0.25, u * 0.5 + x * 0.25}, mean(u, 0)};
    };
    const auto [carry, ys] = scan(cell, std::pair{a, b}, xs);
    return (carry.first - carry.second + ys) / 2;
  }

  unsigned seed_;
  std::int64_t width_;
  std::vector<Buffer> state_;
};

TEST(GpuRandomSteps, FollowTheCpu) {
  for (unsigned seed = 0; seed < 16; ++seed) {
    const Values expected = RandomStep(seed).run_on(Device::cpu());
    EXPECT_THAT(RandomStep(seed).run_on(Device::cuda()), near(expected, 1e-4)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace gradatim
