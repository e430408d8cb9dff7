// A profile as a table of scopes.
#include "compile/report/profile_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ostream>
#include <ranges>

#include "ir/origin.h"

namespace gradatim {
namespace detail {

std::string without_positions(std::string_view scope) {
  std::string merged;
  for (const auto part : std::views::split(scope, '.')) {
    const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
    if (!merged.empty()) merged += '.';
    merged += std::ranges::all_of(part, is_digit) ? "*" : std::string(part.begin(), part.end());
  }
  return merged;
}

std::vector<ScopeTime> times_by_scope(const Profile& profile) {
  std::map<std::pair<std::string, Phase>, ScopeTime> totals;
  for (const Profile::Event& event : profile.events) {
    const bool is_host = event.name == "record" || event.name == "compile";
    const std::string scope = is_host               ? "(" + event.name + ")"
                              : event.scope.empty() ? "(no scope)"
                                                    : without_positions(event.scope);
    ScopeTime& row = totals[{scope, event.phase}];
    row.scope = scope;
    row.phase = is_host ? "" : ir::to_string(event.phase);
    row.seconds += event.seconds;
    row.flops += static_cast<double>(event.flops);
    row.bytes += static_cast<double>(event.bytes);
  }
  std::vector<ScopeTime> rows;
  for (auto& [key, row] : totals) rows.push_back(std::move(row));
  std::ranges::stable_sort(rows, std::greater{}, &ScopeTime::seconds);
  return rows;
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, const Profile& profile) {
  double scoped = 0;
  for (const Profile::Event& event : profile.events) {
    if (!event.scope.empty()) scoped += event.seconds;
  }
  const auto per = [](double amount, double seconds) { return seconds > 0 ? amount / seconds : 0; };
  out << fmt::format("A step of {:.3f} ms, {:.1f}% of it in a scope\n", 1e3 * profile.seconds,
                     100 * per(scoped, profile.seconds));
  out << fmt::format("{:>10} {:>6} {:>8} {:>7}  {:<9} {}\n", "ms", "share", "GFLOP/s", "GB/s",
                     "phase", "scope");
  constexpr std::size_t kRows = 15;
  const std::vector<detail::ScopeTime> rows = detail::times_by_scope(profile);
  for (const auto& [scope, phase, seconds, flops, bytes] : rows | std::views::take(kRows)) {
    out << fmt::format("{:10.3f} {:5.1f}% {:8.1f} {:7.1f}  {:<9} {}\n", 1e3 * seconds,
                       100 * per(seconds, profile.seconds), per(flops, seconds) / 1e9,
                       per(bytes, seconds) / 1e9, phase, scope);
  }
  return out;
}

}  // namespace gradatim
