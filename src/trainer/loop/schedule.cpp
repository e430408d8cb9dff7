#include "trainer/loop/schedule.h"

#include <gradatim/schedules.h>

#include <algorithm>
#include <cmath>

namespace gradatim::trainer {

std::int64_t warmup_steps(const Settings::Optimizer& settings, std::int64_t steps) {
  const double unit = settings.warmup < 1 ? static_cast<double>(steps) : 1;
  return std::llround(std::ceil(settings.warmup * unit));
}

double learning_rate(const Settings::Optimizer& settings, std::int64_t done, std::int64_t steps) {
  const std::int64_t warmup = warmup_steps(settings, steps);
  const auto decay = settings.schedule == Schedule::cosine ? cosine_schedule : linear_schedule;
  const double last = settings.schedule == Schedule::constant ? settings.lr : 0;
  return with_warmup(warmup,
                     decay(settings.lr, last, std::max<std::int64_t>(steps - warmup, 1)))(done);
}

}  // namespace gradatim::trainer
