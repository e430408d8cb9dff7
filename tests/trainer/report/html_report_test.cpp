#include "trainer/report/html_report.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/files.h"
#include "support/errors.h"
#include "support/scratch.h"
#include "trainer/report/run_charts.h"

namespace gradatim::trainer {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::Not;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<Metrics> level_lines(int steps) {
  std::vector<Metrics> lines;
  for (int step = 1; step <= steps; ++step) lines.push_back({step, 2, 1, 1e-4, 500, 0.25});
  return lines;
}

History history_of(const std::vector<Metrics>& lines) {
  History history;
  for (const Metrics& line : lines) history.add(line);
  return history;
}

double highest(const Series& series) { return std::ranges::max(series.points, {}, &Point::y).y; }

// No coordinate or tick is "nan" or "inf".
auto draws_only_numbers() { return Not(ContainsRegex("(nan|inf)[^<>]*(/>|</text>)|(nan|inf)%")); }

class HtmlReport : public ScratchTest {
 protected:
  std::string page_of(const RunSummary& run) const {
    write_report(folder / "report.html", run);
    return read_file(folder / "report.html");
  }
};

TEST_F(HtmlReport, AddsUpTheRun) {
  std::vector<Metrics> lines = level_lines(300);
  lines.insert(lines.begin(), {.eval_loss = 3});
  lines.back() = {300, 1.5, 1, 0, 500, 0.25, 1.75};
  RunSummary run{.history = history_of(lines), .config = {{"optimizer.lr", "0.0001"}}};
  run.report.recomputed = {{"tanh", "layers.0", "", 0, 1_MiB}, {"tanh", "layers.1", "", 0, 2_MiB}};
  run.profile = {.events = {{"a", "head", Phase::backward, "", 0, 0, 0.25}}, .seconds = 1};
  EXPECT_THAT(page_of(run),
              AllOf(HasSubstr(">300<"), HasSubstr(">2.000 → 1.500<"), HasSubstr(">3.000 → 1.750<"),
                    HasSubstr(">150,000<"), HasSubstr(">1 min 15 s<"), HasSubstr(">2,000<"),
                    ContainsRegex(">head<.*>backward<.*>250.00<.*>25.0%<"),
                    ContainsRegex("layers.<wbr>\\*<.*>tanh<.*>2<.*>3.0 MiB<"),
                    HasSubstr("<td>optimizer.lr</td><td>0.0001</td>")));
}

TEST_F(HtmlReport, KeepsUsersTextAsText) {
  const std::string text = "</title><script a='{}' b=\"&lt;\">\x1b";
  RunSummary run{.title = text, .config = {{text, text}}};
  run.report.target = run.training_data = run.held_out_data = run.samples_note = text;
  run.findings.warnings = {text};
  run.samples = {{text, text, text, text}};
  run.report.saved = run.report.recomputed = {{text, text, text}};
  run.profile = {.events = {{text, text}}};
  EXPECT_THAT(page_of(run), AllOf(Not(HasSubstr("<script")), Not(HasSubstr("a='")),
                                  HasSubstr("<h1>&#60;/title&#62;&#60;script a=&#39;{}&#39; "
                                            "b=&#34;&#38;lt;&#34;&#62;\\x1b</h1>")));
}

TEST_F(HtmlReport, NeedsNothingElse) {
  EXPECT_THAT(
      page_of({.history = history_of(level_lines(3))}),
      AllOf(HasSubstr("<svg"), Not(ContainsRegex("<script|<link|src=|href=|url\\(|@import"))));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
  EXPECT_THAT([&] { write_report(folder / "none/report.html", {}); }, fails_with("cannot write"));
}

TEST_F(HtmlReport, DrawsAnyFigures) {
  EXPECT_THAT(page_of({}), AllOf(HasSubstr("nothing to draw"), draws_only_numbers()));
  for (const double x : {0.0, -1.0, 1e-320, 1e-30, 3e38, 1e308, kInfinity, kNaN}) {
    const Metrics odd = {1, x, x, x, 0, 0, x};
    EXPECT_THAT(page_of({.history = history_of({odd})}), draws_only_numbers()) << x;
    EXPECT_THAT(page_of({.history = history_of({odd, level_lines(2).back()})}),
                draws_only_numbers())
        << x;
  }
}

TEST_F(HtmlReport, StaysSmallAndLosesNoSpike) {
  std::vector<Metrics> lines = level_lines(200'000);
  lines[12'345].loss = 514;
  lines[99'999] = {.step = 100'000, .loss = kNaN, .skipped = true};
  const History history = history_of(lines);
  EXPECT_LT(page_of({.history = history}).size(), 100'000);

  const std::vector<Series> series = loss_chart(history).series;
  EXPECT_EQ(highest(series.at(0)), 514);
  EXPECT_EQ(highest(series.at(1)), 3);  // The mean of 512 steps.
  EXPECT_THAT(series.back().points, ElementsAre(FieldsAre(100'000, 514)));
}

TEST(Chart, PutsPointsWhereItsTicksSay) {
  const Chart chart{.x_end = 4, .series = {{.points = {{1, 0}, {4, 3e-5}, {2, 5e-5}}}}};
  EXPECT_THAT(draw(chart).markup(), AllOf(HasSubstr("d=\"M1000 4000 4000 1600 2000 0\""),
                                          ContainsRegex("y=\"40.00%\"[^>]*>3e-5<"),
                                          ContainsRegex("x=\"25.00%\"[^>]*>1<")));
}

TEST(MemoryChart, StacksKindsUpToThePeak) {
  Report report{.input_bytes = 20_MiB, .arena_bytes = 9_MiB};
  report.live_bytes_by_task = {{Phase::forward, std::vector(5000, 3_MiB)},
                               {Phase::backward, std::vector(5000, 0_MiB)}};
  report.live_bytes_by_task[Phase::backward][1234] = 5_MiB;
  std::vector<double> tops;
  for (const Series& series : memory_chart(report).series) tops.push_back(highest(series));
  EXPECT_THAT(tops, ElementsAre(20, 23, 28, 29));
}

}  // namespace
}  // namespace gradatim::trainer
