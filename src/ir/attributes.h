#pragma once

#include <gradatim/base.h>

#include <initializer_list>
#include <utility>
#include <variant>

#include "base/hash.h"

namespace gradatim::ir {

using Integers = std::vector<std::int64_t>;
using Attribute = std::variant<std::int64_t, double, Integers, DType, std::string>;

// The `value` of a constant that is zero.
inline Attribute zero_of(DType dtype) {
  return is_floating(dtype) ? Attribute(0.0) : Attribute(std::int64_t{0});
}

// The static settings of an op, sorted by name. A getter throws if the attribute is missing or of
// another kind.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  void set(std::string_view name, Attribute value);
  const Attribute* find(std::string_view name) const;
  const std::vector<Entry>& entries() const { return entries_; }

  std::int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const Integers& integers(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const std::string& text(std::string_view name) const;

  // Reals are hashed by their bits, so 0 and -0 differ and a NaN equals itself.
  void hash_into(Hasher& hasher) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace gradatim::ir
