#include "bench/plot.h"

#include <array>
#include <cmath>
#include <format>

namespace swarmflow::bench {
namespace {

constexpr double kLeft = 56;
constexpr double kRight = 700;
constexpr double kTop = 16;
constexpr double kBottom = 300;
constexpr std::array kColours = {"#2f81f7", "#2da44e", "#db6d28", "#a371f7"};

struct Axis {
  // With four to ten round ticks.
  Axis(double most, double from, double to)
      : start(from), end(to), tick(std::pow(10, std::floor(std::log10(most)))) {
    tick /= most / tick < 2 ? 5 : most / tick < 4 ? 2 : 1;
    ticks = static_cast<int>(std::ceil(most / tick));
  }

  [[nodiscard]] double At(double value) const { return std::lerp(start, end, value / (tick * ticks)); }

  double start;
  double end;
  double tick;
  int ticks;
};

std::string Label(double x, double y, std::string_view anchor, const std::string& text,
                  std::string_view colour = "#848d97") {
  return std::format(R"(<text x="{:.0f}" y="{:.0f}" text-anchor="{}" fill="{}">{}</text>)"
                     "\n",
                     x, y, anchor, colour, text);
}

}  // namespace

std::string LinePlot(const std::string& x_title, const std::string& y_title, const std::vector<Series>& all) {
  Series::Point most{1e-9, 1e-9};
  for (const Series& series : all) {
    for (const auto& [x, y] : series.points) most = {std::max(most.first, x), std::max(most.second, y)};
  }
  const Axis across(most.first, kLeft, kRight);
  const Axis up(most.second, kBottom, kTop);
  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 420" font-family="sans-serif" font-size="13">)"
      "\n";
  for (int i = 0; i <= up.ticks; ++i) {
    svg += std::format(R"(<path d="M{} {:.0f}H{}" stroke="#848d97" opacity=".3"/>)", kLeft,
                       up.At(i * up.tick), kRight);
    svg += Label(kLeft - 8, up.At(i * up.tick) + 4, "end", std::format("{:g}", i * up.tick));
  }
  for (int i = 0; i <= across.ticks; ++i)
    svg += Label(across.At(i * across.tick), kBottom + 20, "middle", std::format("{:g}", i * across.tick));
  svg += Label((kLeft + kRight) / 2, kBottom + 42, "middle", x_title);
  svg +=
      R"svg(<g transform="rotate(-90)">)svg" + Label(-(kTop + kBottom) / 2, 14, "middle", y_title) + "</g>\n";

  for (std::size_t i = 0; i < all.size(); ++i) {
    const char* colour = kColours.at(i % kColours.size());
    svg += std::format(R"(<polyline fill="none" stroke="{}" stroke-width="2" points=")", colour);
    for (const auto& [x, y] : all[i].points) svg += std::format("{:.1f},{:.1f} ", across.At(x), up.At(y));
    svg += "\"/>\n";
    for (const auto& [x, y] : all[i].marks)
      svg += std::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}"/>)", across.At(x), up.At(y),
                         colour);
    svg += Label(kLeft, kBottom + 68 + (19 * static_cast<double>(i)), "start", all[i].name, colour);
  }
  return svg + "</svg>\n";
}

}  // namespace swarmflow::bench
