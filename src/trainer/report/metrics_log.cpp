#include "trainer/report/metrics_log.h"

#include <fmt/format.h>

#include <cerrno>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>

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

std::string evaluation(std::string_view prefix, const Metrics& m) {
  if (!m.eval_loss) return "";
  std::string text = fmt::format(R"(, "{0}eval_loss": {1}, "{0}eval_perplexity": {2})", prefix,
                                 to_json(*m.eval_loss), to_json(std::exp(*m.eval_loss)));
  if (const std::optional<double>& accuracy = m.eval_token_accuracy)
    text += fmt::format(R"(, "{}eval_token_accuracy": {})", prefix, to_json(*accuracy));
  return text;
}

Metrics with_evaluation(Metrics m, const nlohmann::json& line, const std::string& prefix) {
  const auto find = [&](const std::string& key) {
    return line.contains(key) ? std::optional(from_json(line[key])) : std::nullopt;
  };
  m.eval_loss = find(prefix + "eval_loss");
  m.eval_token_accuracy = find(prefix + "eval_token_accuracy");
  return m;
}

std::string line_for(const Metrics& m, const Metrics& initial) {
  return fmt::format(
      R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "tokens": {}, "seconds": {:.6f}{}{}{}}})"
      "\n",
      m.step, to_json(m.loss), to_json(m.grad_norm), m.lr, m.tokens, m.seconds,
      m.skipped ? R"(, "skipped": true)" : "", evaluation("initial_", initial), evaluation("", m));
}

using OnMetrics = std::function<void(const Metrics&)>;

void parse_line(const std::string& text, const OnMetrics& on_metrics) {
  const auto line = nlohmann::json::parse(text);
  if (line.contains("initial_eval_loss")) on_metrics(with_evaluation({}, line, "initial_"));
  Metrics metrics{line.at("step"), from_json(line.at("loss")), from_json(line.at("grad_norm")),
                  line.at("lr"),   line.at("tokens"),          line.at("seconds")};
  metrics.skipped = line.value("skipped", false);
  on_metrics(with_evaluation(metrics, line, ""));
}

// A missing file has none.
void read_metrics(const fs::path& path, const OnMetrics& on_metrics) {
  std::ifstream file(path);
  std::int64_t number = 0;
  for (std::string text; std::getline(file, text);) {
    ++number;
    if (text.find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      parse_line(text, on_metrics);
    } catch (const nlohmann::json::exception&) {
      if (file.eof()) break;
      fail("{}, line {}: this is not the metrics of a step; remove the line", path.string(),
           number);
    }
  }
}

}  // namespace

MetricsLog::MetricsLog(fs::path path, std::int64_t steps_done) : path_(std::move(path)) {
  write_file(path_, [&](std::ostream& out) {
    if (steps_done == 0) return;
    read_metrics(path_, [&](const Metrics& metrics) {
      if (metrics.step <= steps_done) append(metrics, out);
    });
  });
  file_.open(path_, std::ios::app);
}

// Step 0 goes into the line of step 1, so that every line has every figure of a step.
void MetricsLog::append(const Metrics& metrics, std::ostream& out) {
  if (metrics.step == 0) {
    initial_ = metrics;
  } else {
    out << line_for(metrics, std::exchange(initial_, {}));
  }
  history_.add(metrics);
}

void MetricsLog::add(const Metrics& metrics) {
  append(metrics, file_);
  file_.flush();
  if (!file_) fail("cannot write {}: {}", path_.string(), std::generic_category().message(errno));
}

void MetricsLog::sync() const {
  if (const std::error_code error = os::sync_file(path_))
    fail("cannot write {}: {}", path_.string(), error.message());
}

}  // namespace gradatim::trainer
