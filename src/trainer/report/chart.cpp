#include "trainer/report/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gradatim::trainer {
namespace {

// Paths are drawn in a square of this side, and rounded to whole units.
constexpr double kSide = 4000;

// A value that misses a tick by this part of the spacing is on it.
constexpr double kRounding = 1e-6;

struct Axis {
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  // Between ticks.
  double spacing = 1;

  void include(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  double fraction(double value) const { return std::clamp((value - low) / (high - low), 0.0, 1.0); }

  std::vector<double> ticks() const {
    std::vector<double> values;
    const std::int64_t last = std::llround(std::floor(high / spacing + kRounding));
    for (std::int64_t i = std::llround(std::ceil(low / spacing - kRounding)); i <= last; ++i) {
      values.push_back(static_cast<double>(i) * spacing);
    }
    return values;
  }
};

// The least of 1, 2 or 5 times a power of ten that cuts `span` into at most six parts.
double round_spacing(double span) {
  const double least = span / 6;
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

Axis axis_of_counts(double end) {
  const double high = std::max(1.0, end);
  return {0, high, std::max(1.0, round_spacing(high))};
}

// It ends on ticks, and is wide enough for their labels to differ.
Axis axis_of_values(Axis axis) {
  const double size = std::max(std::abs(axis.low), std::abs(axis.high));
  if (size < std::numeric_limits<float>::min()) axis = {0, 1};
  if (axis.high - axis.low < size / 100) axis = {axis.low - size / 100, axis.high + size / 100};
  const double spacing = round_spacing(axis.high - axis.low);
  return {std::floor(axis.low / spacing + kRounding) * spacing,
          std::ceil(axis.high / spacing - kRounding) * spacing, spacing};
}

// "0.25", "20k", "1.5e-5". All the ticks of an axis take one form.
std::string label(double value, const Axis& axis) {
  const double size = std::max(std::abs(axis.low), std::abs(axis.high));
  if (value == 0) return "0";
  if (size < 1e-2 || size >= 1e9) {
    const double exponent = std::floor(std::log10(std::abs(value)) + 1e-9);
    return fmt::format("{:.4g}e{}", value / std::pow(10, exponent), exponent);
  }
  if (axis.spacing >= 1e5 && size >= 1e6) return fmt::format("{:g}M", value / 1e6);
  if (axis.spacing >= 1e3) return fmt::format("{:g}k", value / 1e3);
  return fmt::format("{:.9g}", value);
}

Html draw_axes(const Axis& x, const Axis& y, std::string_view x_name) {
  Html svg;
  for (const double tick : y.ticks()) {
    svg += Html(R"(<line x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/>)"
                R"(<text x="-8" y="{0:.2f}%" dy="4" text-anchor="end">{1}</text>)",
                100 * (1 - y.fraction(tick)), label(tick, y));
  }
  const auto below = [&](double fraction, int distance, std::string_view text) {
    svg += Html(R"(<text x="{:.2f}%" y="100%" dy="{}" text-anchor="middle">{}</text>)",
                100 * fraction, distance, text);
  };
  for (const double tick : x.ticks()) below(x.fraction(tick), 18, label(tick, x));
  below(0.5, 34, x_name);
  return svg;
}

std::string_view class_of(const Series& series) {
  if (series.shape == Series::Shape::area) return "area";
  if (series.shape == Series::Shape::band) return "band";
  if (series.shape == Series::Shape::dashes) return "dashes";
  if (series.shape == Series::Shape::bars) return "bars";
  return series.shape == Series::Shape::dots || series.points.size() == 1 ? "dots" : "line";
}

// A dot is a stroke of no length, which stays round when the chart is stretched.
Html draw_series(const Series& series, const Axis& x, const Axis& y) {
  const std::string_view kind = class_of(series);
  std::string path;
  for (const Point& point : series.points) {
    if (kind == "bars") {
      path += fmt::format("M{:.0f} 0V{}", kSide * x.fraction(point.x), kSide);
      continue;
    }
    path += fmt::format("{}{:.0f} {:.0f}{}", path.empty() || kind == "dots" ? 'M' : ' ',
                        kSide * x.fraction(point.x), kSide * (1 - y.fraction(point.y)),
                        kind == "dots" ? "h0" : "");
  }
  return Html("<path class=\"{} {}\" d=\"{}\"/>\n", kind, series.ink, path);
}

}  // namespace

Html draw(const Chart& chart) {
  const Axis x = axis_of_counts(chart.x_end);
  Axis y;
  for (const Series& series : chart.series) {
    for (const Point& point : series.points) y.include(point.y);
  }
  if (y.low > y.high) return Html("<p>There is nothing to draw.</p>\n");
  if (chart.y_from_zero) y.include(0);
  y = axis_of_values(y);

  Html legend;
  Html paths;
  for (const Series& series : chart.series) {
    if (series.points.empty()) continue;
    if (!series.name.empty())
      legend += Html(R"(<span class="{}">{}</span>)", series.ink, series.name);
    paths += draw_series(series, x, y);
  }
  return Html(R"(<figure><svg role="img" aria-label="{0}">{1}
<svg viewBox="0 0 {2} {2}" preserveAspectRatio="none">
{3}</svg></svg></figure>
<p class="legend">{4}</p>
)",
              chart.title, draw_axes(x, y, chart.x_name), kSide, paths, legend);
}

}  // namespace gradatim::trainer
