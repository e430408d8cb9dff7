// Charts as inline SVG. They stretch to any width, while their text keeps its size.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trainer/report/html.h"

namespace gradatim::trainer {

struct Point {
  double x = 0;
  double y = 0;
};

struct Series {
  enum class Shape : std::uint8_t {
    line,
    dashes,
    dots,
    bars,  // From the top of the chart to its bottom, at each point.
    area,  // The points go round it.
    band,  // Likewise, but faint.
  };

  Shape shape = Shape::line;
  // A class of the page's style, which picks the colour.
  std::string ink;
  // For the legend, or empty.
  std::string name;
  // All finite.
  std::vector<Point> points;
};

struct Chart {
  std::string title;
  // What x counts, from 0, and how far.
  std::string x_name;
  double x_end = 0;
  bool y_from_zero = true;
  // From back to front.
  std::vector<Series> series;
};

Html draw(const Chart& chart);

}  // namespace gradatim::trainer
