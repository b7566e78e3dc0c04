#include "bench/plot.h"

#include <algorithm>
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

std::string Opening(double width, double height) {
  return std::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" font-family="sans-serif" font-size="13">)"
      "\n",
      width, height);
}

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
  std::string svg = Opening(720, 420);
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

std::string RatioPlot(const std::string& title, const std::vector<std::pair<std::string, double>>& ratios) {
  constexpr double kRow = 24;
  const auto at = [](double ratio) { return 440 + (48 * std::clamp(std::log2(ratio), -1.0, 6.0)); };
  const double bottom = kTop + (kRow * static_cast<double>(ratios.size()));
  std::string svg = Opening(800, bottom + 50);
  for (const double tick : {0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0}) {
    svg += std::format(R"(<path d="M{:.0f} {}V{}" stroke="#848d97" opacity=".3"/>)", at(tick), kTop, bottom);
    svg += Label(at(tick), bottom + 18, "middle", std::format("{:g}", tick));
  }
  for (double y = kTop; const auto& [name, ratio] : ratios) {
    svg += Label(at(0.5) - 8, y + 16, "end", name);
    svg += std::format(R"(<path d="M{:.0f} {}H{:.1f}" stroke="{}" stroke-width="14"/>)", at(1), y + 12,
                       at(ratio), kColours[ratio >= 1 ? 0 : 2]);
    svg += Label(at(std::max(ratio, 1.0)) + 6, y + 16, "start", std::format("{:.3g}", ratio));
    y += kRow;
  }
  return svg + Label(at(5.6), bottom + 40, "middle", title) + "</svg>\n";
}

}  // namespace swarmflow::bench
