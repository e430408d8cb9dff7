#include "trainer/report/html_report.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ostream>
#include <ranges>

#include "base/files.h"
#include "base/units.h"
#include "compile/report/profile_table.h"
#include "trainer/report/html.h"
#include "trainer/report/run_charts.h"

namespace gradatim::trainer {
namespace {

// A longer table ends with one row for the rest.
constexpr std::size_t kMostRows = 15;

// "1,234,567".
std::string with_commas(std::int64_t count) {
  std::string text = std::to_string(count);
  for (std::int64_t at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, ",");
  return text;
}

std::string in_time_units(double seconds) {
  if (seconds < 1) return fmt::format("{:.1f} ms", 1e3 * seconds);
  if (seconds < 60) return fmt::format("{:.1f} s", seconds);
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

// The first and the last, as "3.142 → 2.718".
std::string change_in(double first, const std::optional<double>& last) {
  return last ? fmt::format("{:#.4g} → {:#.4g}", first, *last) : fmt::format("{:#.4g}", first);
}

Html headline(const History& totals, const Findings& findings) {
  Html figures;
  const auto add = [&](std::string_view name, std::string_view value) {
    figures += Html("<div><dt>{}</dt><dd>{}</dd></div>\n", name, value);
  };
  add("Steps", with_commas(totals.steps) +
                   (totals.skipped > 0 ? " (" + with_commas(totals.skipped) + " skipped)" : ""));
  if (const auto& [first, last] = totals.loss_ends; first)
    add("Training loss", change_in(*first, last));
  if (const auto& [first, last] = totals.eval_loss_ends; first)
    add("Evaluation loss", change_in(*first, last));
  if (const auto& [first, last] = totals.eval_accuracy_ends; first) {
    add("Token accuracy",
        fmt::format("{:.1f}%", *first) + (last ? fmt::format(" → {:.1f}%", *last) : ""));
  }
  if (const std::optional<Evaluation>& best = findings.best)
    add("Best step", fmt::format("{} (loss {:#.4g})", with_commas(best->step), best->loss));
  add("Tokens", with_commas(totals.tokens));
  add("Time in steps", in_time_units(totals.seconds));
  const double rate = ratio(static_cast<double>(totals.tokens), totals.seconds);
  add("Tokens a second", with_commas(std::llround(rate)));
  Html html("<dl>\n{}</dl>\n", figures);
  for (const std::string& warning : findings.warnings)
    html += Html("<p class=\"warning\">{}.</p>\n", warning);
  return html;
}

enum class Width : std::uint8_t { half, full };

Html section(Width width, std::string_view title, std::string_view note, const Html& body = {}) {
  return Html("<section{}>\n<h2>{}</h2>\n<p>{}</p>\n{}</section>\n",
              width == Width::full ? Html(R"( class="wide")") : Html(), title, note, body);
}

Html section(Width width, const Chart& chart, std::string_view note = "") {
  return section(width, chart.title, note, draw(chart));
}

Html curves(const History& history, const std::optional<Evaluation>& best) {
  Html html = section(Width::half, loss_chart(history, best));
  const bool has_accuracy = history.eval_accuracy.size() > 0;
  if (has_accuracy) html += section(Width::half, accuracy_chart(history));
  html += section(Width::half, learning_rate_chart(history));
  html += section(Width::half, gradient_norm_chart(history));
  html += section(has_accuracy ? Width::full : Width::half, throughput_chart(history));
  if (const std::int64_t merged = history.loss.group_size(); merged > 1) {
    html += Html(
        "<p class=\"wide\">Each line joins the means of {} steps, over a band of their "
        "range.</p>\n",
        with_commas(merged));
  }
  return html;
}

Html data_section(Width width, std::string_view title, std::string_view lines) {
  if (lines.empty()) return {};
  Html items;
  for (const auto line : std::views::split(lines, '\n'))
    items += Html("<li>{}</li>\n", std::string_view(line.data(), line.size()));
  return section(width, title, "", Html("<ul>\n{}</ul>\n", items));
}

Html data_sections(const RunSummary& run) {
  const Width width = run.held_out_data.empty() ? Width::full : Width::half;
  Html html = data_section(width, "Training data", run.training_data);
  return html += data_section(width, "Held-out data", run.held_out_data);
}

Html sample_answers(const RunSummary& run) {
  if (run.samples_note.empty()) return {};
  // A browser drops the line end that follows <pre>, and so keeps one that starts the text.
  const auto cell = [](std::string_view title, const std::optional<std::string>& text) {
    return text ? Html("<div><h3>{}</h3><pre>\n{}</pre></div>", title, *text) : Html();
  };
  Html articles;
  for (const auto& [prompt, expected, before, after] : run.samples) {
    articles += Html("<article>{}{}{}{}</article>\n", cell("Prompt", prompt),
                     cell("Expected", expected), cell("Before", before), cell("After", after));
  }
  return section(Width::full, "Sample answers", run.samples_note, articles);
}

// A scope's name, which may wrap after any dot, over a bar of this length.
Html barred(std::string_view scope, std::string_view ink, double fraction) {
  Html name;
  for (const auto part : std::views::split(scope, '.')) {
    if (part.data() != scope.data()) name += Html(".<wbr>");
    name += Html("{}", std::string_view(part.data(), part.size()));
  }
  return Html(R"(<td>{}<div class="bar {}" style="width: {:.1f}%"></div></td>)", name, ink,
              100 * fraction);
}

Html time_by_scope(const RunSummary& run) {
  constexpr std::string_view kTitle = "Time by scope";
  const std::optional<Profile>& profile = run.profile;
  if (!profile) {
    return section(Width::full, kTitle,
                   run.gpu.empty() ? "No step ran to its end."
                                   : "No step was timed. On a GPU that needs profile=true.");
  }
  std::vector<detail::ScopeTime> rows = detail::times_by_scope(*profile);
  if (rows.size() > kMostRows) {
    detail::ScopeTime rest{fmt::format("{} more", rows.size() - kMostRows + 1)};
    for (const detail::ScopeTime& row : rows | std::views::drop(kMostRows - 1)) {
      rest.seconds += row.seconds;
      rest.flops += row.flops;
    }
    rows.resize(kMostRows);
    rows.back() = rest;
  }
  double longest = 0;
  for (const detail::ScopeTime& row : rows) longest = std::max(longest, row.seconds);

  Html table(R"(<tr><th>Scope</th><th class="word">Phase</th><th class="number optional">ms</th>)"
             R"(<th class="number">Share</th><th class="number optional">GFLOP/s</th></tr>)");
  for (const auto& [scope, phase, seconds, flops, bytes] : rows) {
    table +=
        Html(R"(<tr>{}<td class="word">{}</td><td class="number optional">{:.2f}</td>)"
             R"(<td class="number">{:.1f}%</td><td class="number optional">{:.1f}</td></tr>)",
             barred(scope, phase.empty() ? "other" : phase, ratio(seconds, longest)), phase,
             1e3 * seconds, 100 * ratio(seconds, profile->seconds), ratio(flops, seconds) / 1e9);
  }
  return section(Width::full, kTitle,
                 fmt::format("One step of {}. A * stands for every position in a list.",
                             in_time_units(profile->seconds)),
                 Html("<table>{}</table>\n", table));
}

// The values that one op makes in one scope.
struct ValueGroup {
  std::string scope;
  std::string op;
  std::int64_t count = 0;
  std::int64_t bytes = 0;
};

std::vector<ValueGroup> largest_groups(const std::vector<Activation>& values) {
  std::map<std::pair<std::string, std::string>, ValueGroup> totals;
  for (const Activation& value : values) {
    const std::string scope =
        value.scope.empty() ? "(no scope)" : detail::without_positions(value.scope);
    ValueGroup& group = totals[{scope, value.op}];
    group = {scope, value.op, group.count + 1, group.bytes + value.bytes};
  }
  std::vector<ValueGroup> groups;
  for (auto& [key, group] : totals) groups.push_back(std::move(group));
  std::ranges::stable_sort(groups, std::greater{}, &ValueGroup::bytes);
  if (groups.size() <= kMostRows) return groups;

  ValueGroup rest{fmt::format("{} more", groups.size() - kMostRows + 1)};
  for (const ValueGroup& group : groups | std::views::drop(kMostRows - 1)) {
    rest.count += group.count;
    rest.bytes += group.bytes;
  }
  groups.resize(kMostRows);
  groups.back() = rest;
  return groups;
}

Html activations(std::string_view title, std::string_view ink,
                 const std::vector<Activation>& values) {
  if (values.empty()) return section(Width::half, title, "Nothing.");
  const std::vector<ValueGroup> groups = largest_groups(values);
  const auto largest = static_cast<double>(std::ranges::max(groups, {}, &ValueGroup::bytes).bytes);
  std::int64_t total = 0;
  Html table(R"(<tr><th>Scope</th><th class="word">Op</th><th class="number optional">Values</th>)"
             R"(<th class="number">Size</th></tr>)");
  for (const auto& [scope, op, count, bytes] : groups) {
    total += bytes;
    table += Html(R"(<tr>{}<td class="word">{}</td><td class="number optional">{}</td>)"
                  R"(<td class="number">{}</td></tr>)",
                  barred(scope, ink, ratio(static_cast<double>(bytes), largest)), op, count,
                  in_units(bytes));
  }
  return section(Width::half, title, in_units(total) + " in all, which need not be held at once.",
                 Html("<table>{}</table>\n", table));
}

Html program(const RunSummary& run) {
  Html html("<h2 class=\"wide part\">The compiled step</h2>\n");
  html += section(Width::full, memory_chart(run.report),
                  "State is the weights and the optimizer's moments. Intermediate values lie "
                  "above it, by the phase that made them.");
  html += time_by_scope(run);
  html += activations("Saved for the backward pass", "forward", run.report.saved);
  html += activations("Recomputed", "recompute", run.report.recomputed);
  return html;
}

std::string ran_on(const RunSummary& run) {
  if (!run.xla_devices.empty()) return "through XLA on " + run.xla_devices;
  const Report& report = run.report;
  const std::string compiled = "compiled in " + in_time_units(report.compile_seconds);
  if (!run.gpu.empty()) return fmt::format("{} for {}", compiled, run.gpu);
  return fmt::format("{} for {} on {}", compiled, report.target, counted(report.threads, "thread"));
}

Html settings(const RunSummary& run) {
  Html table;
  for (const auto& [key, value] : run.config) {
    table += Html("<tr class=\"setting\"><td>{}</td><td>{}</td></tr>\n", key, value);
  }
  return section(Width::full, "Configuration", "", Html("<table>\n{}</table>\n", table));
}

}  // namespace

void write_report(const std::filesystem::path& path, const RunSummary& run) {
  const bool is_native = run.xla_devices.empty();
  const Html body("<p>Gradatim {}, {}</p>\n{}<main>\n{}{}{}{}{}</main>\n", version(), ran_on(run),
                  headline(run.history, run.findings), curves(run.history, run.findings.best),
                  data_sections(run), sample_answers(run), is_native ? program(run) : Html(),
                  settings(run));
  write_file(path, [&](std::ostream& out) { out << page(run.title, body).markup(); });
}

}  // namespace gradatim::trainer
