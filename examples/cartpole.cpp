// An agent learns to balance a pole on a cart, by proximal policy optimization. The simulation is
// plain C++, as a game's or a robot's would be. One compiled step acts, and another learns.
#include <gradatim/gradatim.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <random>

using namespace gradatim;

constexpr int kCarts = 16;
constexpr int kTicks = 128;  // Between two rounds of learning.
constexpr int kGoal = 500;
constexpr float kDiscount = 0.995F;
constexpr float kTraceDecay = 0.97F;

// The physics of Barto, Sutton and Anderson (1983), in Euler steps of 20 ms.
struct CartPole {
  void reset(std::mt19937& random) {
    for (float& number : state) number = std::uniform_real_distribution(-0.05F, 0.05F)(random);
    age = 0;
  }

  // Returns whether the pole still stands, on a cart that is still on the track.
  bool push(bool to_right) {
    auto& [x, speed, angle, spin] = state;
    const float drive =
        ((to_right ? 10.0F : -10.0F) + 0.05F * spin * spin * std::sin(angle)) / 1.1F;
    const float turn = (9.8F * std::sin(angle) - std::cos(angle) * drive) /
                       (2.0F / 3 - 0.05F * std::cos(angle) * std::cos(angle) / 1.1F);
    x += 0.02F * speed;
    speed += 0.02F * (drive - 0.05F * turn * std::cos(angle) / 1.1F);
    angle += 0.02F * spin;
    spin += 0.02F * turn;
    ++age;
    return std::abs(x) < 2.4F && std::abs(angle) < 0.2094F;
  }

  std::array<float, 4> state{};
  int age = 0;
};

struct Agent : nn::Module<Agent> {
  nn::Sequential policy{nn::Linear(4, 32), tanh, nn::Linear(32, 2, {.init_std = 0.01})};
  nn::Sequential critic{nn::Linear(4, 32), tanh, nn::Linear(32, 32), tanh, nn::Linear(32, 1)};
  void fields(auto& visit) {
    visit("policy", policy);
    visit("critic", critic);
  }
  Tensor forward(const Tensor& states) { return policy(states); }
  Tensor value(const Tensor& states) { return squeeze(critic(states), -1); }
  Tensor surprise(const Tensor& states, const Tensor& actions) {
    return cross_entropy(policy(states), actions, {.reduction = Reduction::none});
  }
};

// Each tensor starts with the axes [ticks, carts]. `states` has one more tick.
struct Rollout {
  Tensor states, actions, survived;
};

// Generalized advantage estimation, as a scan backward in time. The only reward is -1 for a fall.
Tensor advantages_of(const Tensor& values, const Tensor& survived) {
  const Tensor next_values = kDiscount * survived * values[Slice{1}];
  const Tensor errors = (survived - 1) + next_values - values[Slice{0, -1}];
  const auto accumulate = [](const Tensor& later, const std::array<Tensor, 2>& now) {
    const Tensor advantage = now[0] + kDiscount * kTraceDecay * now[1] * later;
    return std::pair(advantage, advantage);
  };
  return scan(accumulate, zeros({kCarts}), std::array{errors, survived}, {.reverse = true}).second;
}

int main() {
  Agent agent;
  AdamW optimizer(agent, {.lr = 3e-3, .weight_decay = 0, .clip = 0.5});
  auto act = compile([&](const Tensor& states) { return categorical(agent(states)); },
                     {.record_once = true});
  auto judge = compile([&](const Rollout& rollout) {
    const Tensor values = agent.value(rollout.states);
    const Tensor advantages = advantages_of(values, rollout.survived);
    return std::array{agent.surprise(rollout.states[Slice{0, -1}], rollout.actions),
                      (advantages - mean(advantages)) / (sqrt(var(advantages)) + 1e-6),
                      advantages + values[Slice{0, -1}]};
  });
  auto learn = compile([&](const Rollout& rollout, const std::array<Tensor, 3>& judged) {
    const auto& [old_surprise, advantages, returns] = judged;
    const Tensor states = rollout.states[Slice{0, -1}];
    const Tensor ratio = exp(old_surprise - agent.surprise(states, rollout.actions));
    const Tensor gain = minimum(ratio * advantages, clamp(ratio, 0.8, 1.2) * advantages);
    optimizer.update(grad(mse_loss(agent.value(states), returns) - mean(gain), agent));
  });

  std::mt19937 random(0);
  std::array<CartPole, kCarts> carts;
  for (CartPole& cart : carts) cart.reset(random);
  for (int round = 1; round <= 200; ++round) {
    std::vector<float> states, survived;
    std::vector<std::int64_t> actions;
    for (int tick = 0;; ++tick) {
      for (const CartPole& cart : carts)
        states.insert(states.end(), cart.state.begin(), cart.state.end());
      if (tick == kTicks) break;
      const Tensor now = tensor(std::span(states).last(kCarts * 4), {kCarts, 4});
      for (int i = 0; const std::int64_t action : act(now).to_vector<std::int64_t>()) {
        CartPole& cart = carts[i++];
        actions.push_back(action);
        survived.push_back(cart.push(action == 1) ? 1 : 0);
        if (survived.back() == 0) cart.reset(random);
      }
    }
    const Rollout rollout{tensor(states, {kTicks + 1, kCarts, 4}),
                          tensor(actions, {kTicks, kCarts}), tensor(survived, {kTicks, kCarts})};
    const std::array<Tensor, 3> judged = judge(rollout);
    for (int epoch = 0; epoch < 10; ++epoch) learn(rollout, judged);

    const auto balanced =
        std::ranges::count_if(carts, [](const CartPole& cart) { return cart.age >= kGoal; });
    if (round % 5 == 0 || balanced == kCarts)
      std::cout << "round " << round << ": " << balanced << " of " << kCarts
                << " poles have stood for " << kGoal << " ticks\n";
    if (balanced == kCarts) return 0;
  }
  return 1;
}
