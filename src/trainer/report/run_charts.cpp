#include "trainer/report/run_charts.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "base/shape.h"
#include "base/units.h"
#include "ir/origin.h"

namespace gradatim::trainer {
namespace {

constexpr std::int64_t kMostPoints = 400;

// Steps compute in floats, and sums of those cannot overflow a double.
bool is_drawable(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

// Cuts `items` into at most kMostPoints groups of neighbours.
template <class T>
std::vector<std::span<const T>> groups_of(const std::vector<T>& items) {
  const std::int64_t size = steps_per_point(std::ssize(items));
  std::vector<std::span<const T>> groups;
  for (std::span<const T> rest = items; !rest.empty(); rest = rest.subspan(groups.back().size())) {
    groups.push_back(rest.first(std::min(size, std::ssize(rest))));
  }
  return groups;
}

// A closed outline: forward along `top`, and back along `bottom`.
std::vector<Point> outline(std::vector<Point> top, const std::vector<Point>& bottom) {
  top.insert(top.end(), bottom.rbegin(), bottom.rend());
  return top;
}

// A line through the mean of each group, over a band that keeps every spike in sight.
std::vector<Series> curve(const std::vector<Point>& points, const std::string& ink = "",
                          const std::string& name = "") {
  std::vector<Point> means;
  std::vector<Point> lows;
  std::vector<Point> highs;
  for (const std::span<const Point> group : groups_of(points)) {
    std::vector<double> values;
    for (const Point& point : group) {
      if (is_drawable(point.y)) values.push_back(point.y);
    }
    if (values.empty()) continue;
    const double x = (group.front().x + group.back().x) / 2;
    const double sum = std::accumulate(values.begin(), values.end(), 0.0);
    means.push_back({x, sum / static_cast<double>(values.size())});
    lows.push_back({x, std::ranges::min(values)});
    highs.push_back({x, std::ranges::max(values)});
  }
  if (std::ssize(points) <= kMostPoints) return {{Series::Shape::line, ink, name, means}};
  return {{Series::Shape::band, ink, "", outline(highs, lows)},
          {Series::Shape::line, ink, name, means}};
}

template <class Figure>
std::vector<Point> by_step(std::span<const Metrics> lines, Figure figure) {
  std::vector<Point> points;
  for (const Metrics& line : lines) {
    if (line.step == 0) continue;
    points.push_back({static_cast<double>(line.step), std::invoke(figure, line)});
  }
  return points;
}

Chart over_steps(std::string title, std::span<const Metrics> lines, std::vector<Series> series) {
  return {.title = std::move(title),
          .x_name = "step",
          .x_end = lines.empty() ? 0 : static_cast<double>(lines.back().step),
          .series = std::move(series)};
}

std::vector<Series> evaluations(std::span<const Metrics> lines) {
  std::vector<Point> points;
  for (const Metrics& line : lines) {
    if (!line.eval_loss || !is_drawable(*line.eval_loss)) continue;
    points.push_back({static_cast<double>(line.step), *line.eval_loss});
  }
  std::vector<Series> series = curve(points, "evaluation", "evaluation");
  constexpr std::size_t kMostDots = 50;
  if (points.size() <= kMostDots) series.push_back({Series::Shape::dots, "evaluation", "", points});
  return series;
}

// A skipped step has no loss to show, so its mark is a bar. Its point lies within `others`.
Series skipped_marks(std::span<const Metrics> lines, const std::vector<Series>& others) {
  double top = 0;
  for (const Series& series : others) {
    for (const Point& point : series.points) top = std::max(top, point.y);
  }
  Series marks{Series::Shape::bars, "skipped", "update skipped"};
  const std::vector<Point> flags =
      by_step(lines, [](const Metrics& line) { return line.skipped ? 1.0 : 0.0; });
  for (const std::span<const Point> group : groups_of(flags)) {
    const auto first = std::ranges::find(group, 1.0, &Point::y);
    if (first != group.end()) marks.points.push_back({first->x, top});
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
  for (const std::span<const std::int64_t> group : groups_of(totals)) {
    const std::int64_t begin = group.data() - totals.data();
    stretches.push_back({begin, begin + std::ssize(group),
                         begin + (std::ranges::max_element(group) - group.begin())});
  }
  return stretches;
}

}  // namespace

std::int64_t steps_per_point(std::int64_t steps) { return ceil_div(steps, kMostPoints); }

Chart loss_chart(std::span<const Metrics> lines) {
  std::vector<Series> series = curve(by_step(lines, &Metrics::loss), "", "training");
  std::ranges::move(evaluations(lines), std::back_inserter(series));
  series.push_back(skipped_marks(lines, series));
  Chart chart = over_steps("Loss", lines, std::move(series));
  chart.y_from_zero = false;
  return chart;
}

Chart learning_rate_chart(std::span<const Metrics> lines) {
  return over_steps("Learning rate", lines, curve(by_step(lines, &Metrics::lr)));
}

Chart gradient_norm_chart(std::span<const Metrics> lines) {
  return over_steps("Gradient norm, before clipping", lines,
                    curve(by_step(lines, &Metrics::grad_norm)));
}

Chart throughput_chart(std::span<const Metrics> lines) {
  const auto rate = [](const Metrics& line) {
    return line.skipped ? NAN : static_cast<double>(line.tokens) / line.seconds;
  };
  return over_steps("Tokens a second", lines, curve(by_step(lines, rate)));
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
