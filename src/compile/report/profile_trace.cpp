// A profile in Chrome's trace event format.
#include <gradatim/profile.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <ostream>

#include "base/files.h"
#include "ir/origin.h"

namespace gradatim {
namespace {

using Json = nlohmann::ordered_json;

// In eighths, which both binary and nanoseconds hold exactly. A viewer drops a slice that rounding
// has pushed past its parent's end.
double microseconds(double seconds) { return std::round(seconds * 8e6) / 8; }

// The slices that enclose an event: its phase, and each scope from the outermost in.
std::vector<std::string> parents_of(const Profile::Event& event) {
  if (event.file.empty() && event.scope.empty()) return {};
  std::vector<std::string> parents = {std::string(ir::to_string(event.phase))};
  for (std::size_t end = 0; end < event.scope.size();) {
    end = std::min(event.scope.find('.', end + 1), event.scope.size());
    parents.push_back(event.scope.substr(0, end));
  }
  return parents;
}

class TraceBuilder {
 public:
  explicit TraceBuilder(double seconds) { add("step", "step", 0, microseconds(seconds)); }

  void add(const Profile::Event& event) {
    const double start = std::max(microseconds(event.start_seconds), now_);
    now_ = std::max(microseconds(event.start_seconds + event.seconds), start);
    const std::vector<std::string> parents = parents_of(event);
    const std::string category = parents.empty() ? "step" : parents.front();

    std::size_t kept = 0;
    while (kept < std::min(open_.size(), parents.size()) &&
           slices_[open_[kept]]["name"] == parents[kept]) {
      ++kept;
    }
    open_.resize(kept);
    for (std::size_t i = kept; i < parents.size(); ++i) {
      open_.push_back(slices_.size());
      add(parents[i], category, start, start);
    }
    for (const std::size_t i : open_) slices_[i]["dur"] = now_ - slices_[i]["ts"].get<double>();

    Json& slice = add(event.name, category, start, now_);
    if (parents.empty()) return;
    slice["args"] = {{"scope", event.scope},
                     {"file", event.file},
                     {"line", event.line},
                     {"flops", event.flops},
                     {"bytes", event.bytes}};
  }

  Json finish() && {
    return {{"otherData", {{"version", 1}}}, {"traceEvents", std::move(slices_)}};
  }

 private:
  Json& add(const std::string& name, const std::string& category, double start, double end) {
    return slices_.emplace_back(Json{{"name", name},
                                     {"cat", category},
                                     {"ph", "X"},
                                     {"ts", start},
                                     {"dur", end - start},
                                     {"pid", 1},
                                     {"tid", 1}});
  }

  Json slices_ = Json::array();
  // The positions of the slices that enclose the latest event.
  std::vector<std::size_t> open_;
  double now_ = 0;
};

}  // namespace

void Profile::save(const std::filesystem::path& path) const {
  TraceBuilder trace(seconds);
  for (const Event& event : events) trace.add(event);
  // A scope is the user's text, and need not be valid UTF-8.
  const std::string text =
      std::move(trace).finish().dump(-1, ' ', false, Json::error_handler_t::replace);
  write_file(path, [&](std::ostream& out) { out << text << '\n'; });
}

}  // namespace gradatim
