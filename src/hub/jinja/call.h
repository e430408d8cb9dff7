// How a call's arguments meet the parameters of a macro or a built-in.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {

struct Call {
  std::string_view name;
  // What a method, filter or test is applied to comes first.
  List arguments;
  Variables keywords;
};

// A call's arguments by the position of their parameters, whether they came by position or by name.
class Arguments {
 public:
  Arguments(const Call& call, std::span<const std::string_view> parameters)
      : call_(call), parameters_(parameters) {}

  const Call& call() const { return call_; }
  // Null if the call leaves it out.
  const Value* find(std::size_t index) const;
  // Throws if the call leaves it out.
  const Value& operator[](std::size_t index) const;
  Value get(std::size_t index, const Value& absent = nullptr) const;
  bool flag(std::size_t index) const { return get(index).truth(); }
  // Those from this position on.
  std::span<const Value> from(std::size_t index) const;

  // Throws if some argument has no parameter. `role` is "filter", "macro" or the like.
  void check(std::string_view role) const;

 private:
  const Call& call_;
  std::span<const std::string_view> parameters_;
};

// As a last parameter, it takes any further arguments.
inline constexpr std::string_view kMore = "*";

struct Builtin {
  std::string_view name;
  // As Python names them. The unused ones are empty.
  std::array<std::string_view, 5> parameters;
  Value (*function)(const Arguments&);
};

// Calls the one in `table` that has the call's name.
Value dispatch(std::string_view role, std::span<const Builtin> table, const Call& call);

}  // namespace gradatim::hub::jinja
