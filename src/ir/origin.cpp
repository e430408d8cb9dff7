#include "ir/origin.h"

#include <fmt/format.h>

#include <array>
#include <mutex>
#include <unordered_set>

#include "base/fork.h"

namespace gradatim::ir {

void hash_into(Hasher& hasher, const Origin& origin) {
  hasher.add(static_cast<const void*>(origin.scope.data()));
  hasher.add(static_cast<const void*>(origin.file.data()));
  hasher.add(origin.line);
  hasher.add(origin.phase);
}

Origin relative_to(const Origin& call, Origin op) {
  // Scopes nest, so the op's begins with the call's.
  if (op.scope.size() <= call.scope.size()) {
    op.scope = {};
  } else if (!call.scope.empty()) {
    op.scope = intern(op.scope.substr(call.scope.size() + 1));
  }
  if (op.file == call.file && op.line == call.line) return {.scope = op.scope, .phase = op.phase};
  return op;
}

Origin within(const Origin& call, Origin op) { return Locator(call).locate(op); }

Origin Locator::locate(Origin op) {
  if (op.scope != scope_) {
    scope_ = op.scope;
    joined_ = scope_.empty() ? call_.scope : join_scopes(call_.scope, scope_);
  }
  op.scope = joined_;
  if (!op.file.empty()) return op;
  return {op.scope, call_.file, call_.line, op.phase};
}

std::string_view join_scopes(std::string_view outer, std::string_view inner) {
  if (outer.empty() || inner.empty()) return intern(outer.empty() ? inner : outer);
  fmt::memory_buffer joined;
  joined.append(outer);
  joined.push_back('.');
  joined.append(inner);
  return intern({joined.data(), joined.size()});
}

std::string_view intern(std::string_view text) {
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  static Mutex mutex;
  static std::unordered_set<std::string, TextHash, std::equal_to<>> texts;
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
