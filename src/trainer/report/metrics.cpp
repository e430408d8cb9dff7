#include "trainer/report/metrics.h"

#include <fmt/format.h>

#include <cerrno>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/os.h"

namespace gradatim::trainer {
namespace {

namespace fs = std::filesystem;

// JSON has no NaN or infinity.
std::string to_json(double value) { return std::isfinite(value) ? fmt::to_string(value) : "null"; }

double from_json(const nlohmann::json& value) {
  return value.is_null() ? NAN : value.get<double>();
}

std::string evaluation(std::string_view prefix, const std::optional<double>& loss) {
  return loss ? fmt::format(R"(, "{0}eval_loss": {1}, "{0}eval_perplexity": {2})", prefix,
                            to_json(*loss), to_json(std::exp(*loss)))
              : "";
}

// Step 0 goes into the line of step 1, so that every line has every figure of a step.
std::string line_for(const std::vector<Metrics>& lines, std::size_t index) {
  const Metrics& m = lines[index];
  if (m.step == 0) return "";
  const bool follows_start = index == 1 && lines[0].step == 0;
  return fmt::format(
      R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "tokens": {}, "seconds": {:.6f}{}{}{}}})"
      "\n",
      m.step, to_json(m.loss), to_json(m.grad_norm), m.lr, m.tokens, m.seconds,
      m.skipped ? R"(, "skipped": true)" : "",
      follows_start ? evaluation("initial_", lines[0].eval_loss) : "", evaluation("", m.eval_loss));
}

void parse_line(const std::string& text, std::vector<Metrics>& lines) {
  const auto line = nlohmann::json::parse(text);
  if (line.contains("initial_eval_loss"))
    lines.push_back({.eval_loss = from_json(line["initial_eval_loss"])});
  Metrics metrics{line.at("step"), from_json(line.at("loss")), from_json(line.at("grad_norm")),
                  line.at("lr"),   line.at("tokens"),          line.at("seconds")};
  if (line.contains("eval_loss")) metrics.eval_loss = from_json(line["eval_loss"]);
  metrics.skipped = line.value("skipped", false);
  lines.push_back(metrics);
}

}  // namespace

std::vector<Metrics> read_metrics(const fs::path& path) {
  std::vector<Metrics> lines;
  std::ifstream file(path);
  std::int64_t number = 0;
  for (std::string text; std::getline(file, text);) {
    ++number;
    if (text.find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      parse_line(text, lines);
    } catch (const nlohmann::json::exception&) {
      if (file.eof()) break;
      fail("{}, line {}: this is not the metrics of a step; remove the line", path.string(),
           number);
    }
  }
  return lines;
}

MetricsLog::MetricsLog(fs::path path, std::int64_t steps_done) : path_(std::move(path)) {
  if (steps_done > 0) lines_ = read_metrics(path_);
  std::erase_if(lines_, [&](const Metrics& metrics) { return metrics.step > steps_done; });
  write_file(path_, [&](std::ostream& out) {
    for (std::size_t i = 0; i < lines_.size(); ++i) out << line_for(lines_, i);
  });
  file_.open(path_, std::ios::app);
}

void MetricsLog::add(const Metrics& metrics) {
  lines_.push_back(metrics);
  file_ << line_for(lines_, lines_.size() - 1) << std::flush;
  if (!file_) fail("cannot write {}: {}", path_.string(), std::generic_category().message(errno));
}

void MetricsLog::sync() const {
  if (const std::error_code error = os::sync_file(path_))
    fail("cannot write {}: {}", path_.string(), error.message());
}

}  // namespace gradatim::trainer
