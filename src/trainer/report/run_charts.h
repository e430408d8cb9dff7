// What the report draws. However long the run, a curve has a few hundred points.
#pragma once

#include "trainer/report/chart.h"
#include "trainer/report/html_report.h"

namespace gradatim::trainer {

Chart loss_chart(const History& history, const std::optional<Evaluation>& best = {});
Chart accuracy_chart(const History& history);
Chart learning_rate_chart(const History& history);
Chart gradient_norm_chart(const History& history);
Chart throughput_chart(const History& history);

// What is in use during each task of a step, stacked by kind.
Chart memory_chart(const Report& report);

}  // namespace gradatim::trainer
