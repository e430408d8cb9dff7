#include "trainer/report/run_charts.h"

#include <algorithm>
#include <functional>

#include "base/shape.h"
#include "base/units.h"
#include "ir/origin.h"

namespace gradatim::trainer {
namespace {

// A closed outline: forward along `top`, and back along `bottom`.
std::vector<Point> outline(std::vector<Point> top, const std::vector<Point>& bottom) {
  top.insert(top.end(), bottom.rbegin(), bottom.rend());
  return top;
}

// A line through the mean of each group, over a band that keeps every spike in sight.
std::vector<Series> series_of(const Curve& curve, const std::string& ink = "",
                              const std::string& name = "") {
  std::vector<Point> means;
  std::vector<Point> lows;
  std::vector<Point> highs;
  for (const Curve::Group& group : curve.groups()) {
    if (group.count == 0) continue;
    const double x = static_cast<double>(group.first_step + group.last_step) / 2;
    means.push_back({x, group.sum / static_cast<double>(group.count)});
    lows.push_back({x, group.low});
    highs.push_back({x, group.high});
  }
  if (curve.group_size() == 1) return {{Series::Shape::line, ink, name, means}};
  return {{Series::Shape::band, ink, "", outline(highs, lows)},
          {Series::Shape::line, ink, name, means}};
}

Chart over_steps(std::string title, const History& history, std::vector<Series> series) {
  return {.title = std::move(title),
          .x_name = "step",
          .x_end = static_cast<double>(history.last_step),
          .series = std::move(series)};
}

std::vector<Series> evaluations(const Curve& curve) {
  std::vector<Series> series = series_of(curve, "evaluation", "evaluation");
  constexpr std::int64_t kMostDots = 50;
  if (curve.size() <= kMostDots)
    series.push_back({Series::Shape::dots, "evaluation", "", series.back().points});
  return series;
}

// A skipped step has no loss to show, so its mark is a bar. Its point lies within `others`.
Series skipped_marks(const Curve& skips, const std::vector<Series>& others) {
  double top = 0;
  for (const Series& series : others) {
    for (const Point& point : series.points) top = std::max(top, point.y);
  }
  Series marks{Series::Shape::bars, "skipped", "update skipped"};
  for (const Curve::Group& group : skips.groups()) {
    if (group.high > 0) marks.points.push_back({static_cast<double>(group.highest_step), top});
  }
  return marks;
}

// Consecutive tasks that are drawn as one. The fullest represents them, so that no peak is lost.
struct Stretch {
  std::int64_t begin;
  std::int64_t end;
  std::int64_t fullest;
};

std::vector<Stretch> stretches_of(const Report& report) {
  std::vector<std::int64_t> totals;
  for (const auto& [phase, live] : report.live_bytes_by_task) {
    totals.resize(live.size());
    std::ranges::transform(totals, live, totals.begin(), std::plus{});
  }
  if (totals.empty()) return {{0, 1, 0}};
  std::vector<Stretch> stretches;
  const std::int64_t size = ceil_div(std::ssize(totals), kMostPoints);
  for (std::int64_t begin = 0; begin < std::ssize(totals); begin += size) {
    const std::int64_t end = std::min(begin + size, std::ssize(totals));
    const auto fullest = std::max_element(totals.begin() + begin, totals.begin() + end);
    stretches.push_back({begin, end, fullest - totals.begin()});
  }
  return stretches;
}

}  // namespace

Chart loss_chart(const History& history, const std::optional<Evaluation>& best) {
  std::vector<Series> series = series_of(history.loss, "", "training");
  std::ranges::move(evaluations(history.eval_loss), std::back_inserter(series));
  if (best) {
    series.push_back({Series::Shape::dots,
                      "best",
                      fmt::format("best, at step {}", best->step),
                      {{static_cast<double>(best->step), best->loss}}});
  }
  series.push_back(skipped_marks(history.skips, series));
  Chart chart = over_steps("Loss", history, std::move(series));
  chart.y_from_zero = false;
  return chart;
}

Chart accuracy_chart(const History& history) {
  Chart chart = over_steps("Token accuracy, in %", history, evaluations(history.eval_accuracy));
  chart.y_from_zero = false;
  return chart;
}

Chart learning_rate_chart(const History& history) {
  return over_steps("Learning rate", history, series_of(history.lr));
}

Chart gradient_norm_chart(const History& history) {
  return over_steps("Gradient norm, before clipping", history, series_of(history.grad_norm));
}

Chart throughput_chart(const History& history) {
  return over_steps("Tokens a second", history, series_of(history.tokens_a_second));
}

Chart memory_chart(const Report& report) {
  const bool is_large = report.peak_bytes() >= 10_MiB;
  const auto scaled = [&](std::int64_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(is_large ? 1_MiB : 1_KiB);
  };
  const std::vector<Stretch> stretches = stretches_of(report);
  Chart chart{.title = fmt::format("Memory over a step, in {}", is_large ? "MiB" : "KiB"),
              .x_name = "task",
              .x_end = static_cast<double>(stretches.back().end)};
  std::vector<Point> top;
  for (const auto& [begin, end, fullest] : stretches) {
    top.insert(top.end(), {{static_cast<double>(begin)}, {static_cast<double>(end)}});
  }
  const auto stack = [&](const std::string& ink, const std::string& name, auto bytes_during) {
    const std::vector<Point> bottom = top;
    for (std::size_t i = 0; i < top.size(); ++i) {
      top[i].y += scaled(bytes_during(stretches[i / 2].fullest));
    }
    chart.series.push_back({Series::Shape::area, ink, name, outline(top, bottom)});
  };
  const auto stack_fixed = [&](const std::string& ink, std::string_view name, std::int64_t bytes) {
    if (bytes == 0) return;
    stack(ink, fmt::format("{} {}", name, in_units(bytes)), [&](std::int64_t) { return bytes; });
  };

  stack_fixed("state", "state and inputs", report.input_bytes + report.output_bytes);
  stack_fixed("scratch", "scratch", report.scratch_bytes);
  for (const auto& [phase, live] : report.live_bytes_by_task) {
    const std::string name(ir::to_string(phase));
    stack(name, fmt::format("{} up to {}", name, in_units(std::ranges::max(live))),
          [&](std::int64_t task) { return live[task]; });
  }
  const double peak = scaled(report.peak_bytes());
  chart.series.push_back({Series::Shape::dashes,
                          "limit",
                          "reserved " + in_units(report.peak_bytes()),
                          {{0, peak}, {chart.x_end, peak}}});
  return chart;
}

}  // namespace gradatim::trainer
