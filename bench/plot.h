#pragma once

#include <string>
#include <vector>

namespace swarmflow::bench {

struct Series {
  using Point = std::pair<double, double>;

  std::string name;
  std::vector<Point> points;
  std::vector<Point> marks;
};

// An SVG of lines on axes that begin at zero, which reads well on light and dark pages.
std::string LinePlot(const std::string& x_title, const std::string& y_title, const std::vector<Series>& all);

// An SVG with a bar for each ratio, which goes from 1 on a logarithmic axis.
std::string RatioPlot(const std::string& title, const std::vector<std::pair<std::string, double>>& ratios);

}  // namespace swarmflow::bench
