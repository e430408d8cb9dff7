#include "tensor/context.h"

#include <fmt/format.h>
#include <gradatim/scope.h>

namespace gradatim {
namespace detail {
namespace {

bool in_library(std::string_view file) {
  constexpr std::string_view kThisFile = __FILE__;
  constexpr std::string_view kSources = kThisFile.substr(0, kThisFile.rfind("tensor"));
  // The headers may have been installed anywhere.
  return file.starts_with(kSources) || file.find("include/gradatim/") != std::string_view::npos;
}

void move_to(Context& current, const Site& site) {
  const std::string_view file = site.file_name();
  const bool user_line = !in_library(file);
  if (current.user_line && !user_line) return;
  current.origin.file = file;
  current.origin.line = static_cast<int>(site.line());
  current.user_line = user_line;
}

// The contexts that the open scopes will restore.
thread_local std::vector<Context> enclosing;

}  // namespace

Context& context() {
  static thread_local constinit Context current;
  return current;
}

Call::Call(std::string_view op, const Site& site) : outer_(context()) {
  if (!outer_.op.empty()) return;
  context().op = op;
  move_to(context(), site);
}

Call::~Call() { context() = outer_; }

void reject_with(fmt::string_view format, fmt::format_args args) {
  const Context& current = context();
  std::string message = fmt::vformat(format, args);
  if (!current.op.empty()) message = fmt::format("{}: {}", current.op, message);
  if (!current.origin.file.empty()) message += "\n  " + ir::describe(current.origin);
  throw Error(message);
}

void reject_here(const std::string& message) { reject("{}", message); }

}  // namespace detail

Scope::Scope(std::string_view name, Site site)
    : Scope(name, detail::context().origin.phase, site) {}

Scope::Scope(std::string_view name, Phase phase, Site site) {
  detail::Context inner = detail::context();
  if (!name.empty()) inner.origin.scope = ir::join_scopes(inner.origin.scope, name);
  inner.origin.phase = phase;
  detail::move_to(inner, site);
  detail::enclosing.push_back(detail::context());
  detail::context() = inner;
}

Scope::~Scope() {
  detail::Context& current = detail::context();
  current.origin = detail::enclosing.back().origin;
  current.user_line = detail::enclosing.back().user_line;
  detail::enclosing.pop_back();
}

}  // namespace gradatim
