// Learning-rate schedules. Each is a function of the number of steps done, so it has no state to
// save, and any lambda is one too.
//
//   const LrSchedule schedule = with_warmup(100, cosine_schedule(1e-3, 0, 900));
//   optimizer.set_lr(schedule(done));
#pragma once

#include <cstdint>
#include <functional>

namespace gradatim {

using LrSchedule = std::function<double(std::int64_t steps_done)>;

// These go from `first` to `last` in so many steps, and then stay there.
LrSchedule linear_schedule(double first, double last, std::int64_t steps);
LrSchedule cosine_schedule(double first, double last, std::int64_t steps);

// Multiplies by `factor` after every so many steps. With 1 step, the decay is exponential.
LrSchedule step_schedule(double first, double factor, std::int64_t steps);

// Rises in a straight line from 0 for so many steps, and then follows `schedule` from its start.
LrSchedule with_warmup(std::int64_t steps, LrSchedule schedule);

}  // namespace gradatim
