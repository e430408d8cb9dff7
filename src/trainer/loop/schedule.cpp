#include "trainer/loop/schedule.h"

#include <cmath>
#include <numbers>

namespace gradatim::trainer {
namespace {

double ratio(std::int64_t a, std::int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

}  // namespace

std::int64_t warmup_steps(const Settings::Optimizer& settings, std::int64_t steps) {
  const double unit = settings.warmup < 1 ? static_cast<double>(steps) : 1;
  return std::llround(std::ceil(settings.warmup * unit));
}

double learning_rate(const Settings::Optimizer& settings, std::int64_t done, std::int64_t steps) {
  const std::int64_t warmup = warmup_steps(settings, steps);
  if (done < warmup) return settings.lr * ratio(done, warmup);
  if (settings.schedule == Schedule::constant) return settings.lr;
  const double progress = ratio(done - warmup, steps - warmup);
  if (settings.schedule == Schedule::linear) return settings.lr * (1 - progress);
  return settings.lr * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace gradatim::trainer
