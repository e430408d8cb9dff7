// What the report draws. However long the run, a curve has a few hundred points.
#pragma once

#include <span>

#include "trainer/report/chart.h"
#include "trainer/report/html_report.h"

namespace gradatim::trainer {

// How many steps in a row share a point, in a run of so many.
std::int64_t steps_per_point(std::int64_t steps);

Chart loss_chart(std::span<const Metrics> lines);
Chart learning_rate_chart(std::span<const Metrics> lines);
Chart gradient_norm_chart(std::span<const Metrics> lines);
Chart throughput_chart(std::span<const Metrics> lines);

// What is in use during each task of a step, stacked by kind.
Chart memory_chart(const Report& report);

}  // namespace gradatim::trainer
