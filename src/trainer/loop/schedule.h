#pragma once

#include "trainer/config/settings.h"

namespace gradatim::trainer {

// A fraction of a run of `steps` is rounded up, as in transformers.
std::int64_t warmup_steps(const Settings::Optimizer& settings, std::int64_t steps);

// The learning rate once `done` of `steps` steps are done, as transformers' schedulers give it: a
// straight rise from zero over the warm-up, then a decay that would reach zero after the last step.
double learning_rate(const Settings::Optimizer& settings, std::int64_t done, std::int64_t steps);

}  // namespace gradatim::trainer
