#include "trainer/loop/schedule.h"

#include <cmath>
#include <numbers>

namespace gradatim::trainer {
namespace {

double ratio(std::int64_t a, std::int64_t b) {
  return static_cast<double>(a) / static_cast<double>(b);
}

}  // namespace

double learning_rate(const Settings::Optimizer& settings, std::int64_t done, std::int64_t steps) {
  if (done < settings.warmup) return settings.lr * ratio(done, settings.warmup);
  if (settings.schedule == Schedule::constant) return settings.lr;
  const double progress = ratio(done - settings.warmup, steps - settings.warmup);
  if (settings.schedule == Schedule::linear) return settings.lr * (1 - progress);
  return settings.lr * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace gradatim::trainer
