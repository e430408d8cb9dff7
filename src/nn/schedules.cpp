#include <gradatim/schedules.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/require.h"

namespace gradatim {
namespace {

void require_steps(std::int64_t steps, std::int64_t least) {
  require(steps >= least, "a schedule's steps are ", steps, ", but must be at least ", least);
}

double progress(std::int64_t done, std::int64_t steps) {
  return std::clamp(static_cast<double>(done) / static_cast<double>(steps), 0.0, 1.0);
}

}  // namespace

LrSchedule linear_schedule(double first, double last, std::int64_t steps) {
  require_steps(steps, 1);
  return [=](std::int64_t done) { return last + (first - last) * (1 - progress(done, steps)); };
}

LrSchedule cosine_schedule(double first, double last, std::int64_t steps) {
  require_steps(steps, 1);
  return [=](std::int64_t done) {
    return last + (first - last) * (1 + std::cos(std::numbers::pi * progress(done, steps))) / 2;
  };
}

LrSchedule step_schedule(double first, double factor, std::int64_t steps) {
  require_steps(steps, 1);
  return [=](std::int64_t done) {
    const std::int64_t drops = done / steps;
    return first * std::pow(factor, drops);
  };
}

LrSchedule with_warmup(std::int64_t steps, LrSchedule schedule) {
  require_steps(steps, 0);
  return [steps, schedule = std::move(schedule)](std::int64_t done) {
    return done < steps ? schedule(0) * progress(done, steps) : schedule(done - steps);
  };
}

}  // namespace gradatim
