#include "ir/origin.h"

#include <fmt/format.h>

#include <array>
#include <mutex>
#include <set>

namespace gradatim::ir {

std::string_view intern(std::string_view text) {
  static std::mutex mutex;
  static std::set<std::string, std::less<>> texts;
  const std::scoped_lock lock(mutex);
  const auto found = texts.find(text);
  return found != texts.end() ? *found : *texts.emplace(text).first;
}

std::string_view to_string(Phase phase) {
  constexpr std::array kNames = {"forward", "backward", "recompute", "update"};
  return kNames.at(static_cast<std::size_t>(phase));
}

std::optional<Phase> parse_phase(std::string_view name) {
  for (const Phase phase : {Phase::forward, Phase::backward, Phase::recompute, Phase::update}) {
    if (to_string(phase) == name) return phase;
  }
  return std::nullopt;
}

std::string describe(const Origin& origin) {
  std::string text = origin.file.empty() ? "at an unknown line"
                                         : fmt::format("at {}:{}", origin.file, origin.line);
  if (!origin.scope.empty()) text += fmt::format(", in {}", origin.scope);
  if (origin.phase != Phase::forward) text += fmt::format(" ({})", to_string(origin.phase));
  return text;
}

}  // namespace gradatim::ir
