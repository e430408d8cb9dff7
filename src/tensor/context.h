// What each thread knows about the ops that it is recording.
#pragma once

#include <fmt/base.h>

#include "ir/origin.h"

namespace gradatim::detail {

class EscapeChecker;
class Region;
class UsedState;

struct Context {
  ir::Origin origin;
  // Whether the origin's line is the user's, which lines of the library never replace.
  bool user_line = false;
  // The outermost public op being recorded, if any. It owns the origin and the errors.
  std::string_view op;
  bool no_grad = false;
  // The body being recorded, and the checker that tracks each new node. Either may be null.
  Region* region = nullptr;
  EscapeChecker* escape_checker = nullptr;
  // Collects the state of each module that a checkpointed function calls. It may be null.
  UsedState* used_state = nullptr;
};

Context& context();

// While it lives, the thread records in another context.
class ContextGuard {
 public:
  explicit ContextGuard(const Context& inner) : outer_(context()) { context() = inner; }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() { context() = outer_; }

 private:
  Context outer_;
};

// Opens every public op. Within another op it does nothing.
class Call {
 public:
  Call(std::string_view op, const Site& site);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

 private:
  Context outer_;
};

[[noreturn]] void reject_with(fmt::string_view format, fmt::format_args args);

// Throws an Error that names the current op and the user's line.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  reject_with(format.get(), fmt::make_format_args(args...));
}

}  // namespace gradatim::detail
