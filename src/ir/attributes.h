#pragma once

#include <gradatim/base.h>

#include <initializer_list>
#include <utility>
#include <variant>

#include "base/copy_on_write.h"
#include "base/hash.h"

namespace gradatim::ir {

using Integers = std::vector<std::int64_t>;
using Attribute = std::variant<std::int64_t, double, Integers, DType, std::string>;

// The `value` of a constant that is zero.
inline Attribute zero_of(DType dtype) {
  return is_floating(dtype) ? Attribute(0.0) : Attribute(std::int64_t{0});
}

// The static settings of an op, sorted by name. A getter throws if the attribute is missing or of
// another kind. Copies share their entries.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  void set(std::string_view name, Attribute value);
  const Attribute* find(std::string_view name) const;
  const std::vector<Entry>& entries() const { return table_->entries; }

  std::int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const Integers& integers(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const std::string& text(std::string_view name) const;

  // Reals are hashed by their bits, so 0 and -0 differ and a NaN equals itself.
  const Hash& hash() const { return table_->hash; }
  void hash_into(Hasher& hasher) const { hasher.add(hash()); }
  bool operator==(const Attributes& other) const {
    return table_.is_shared_with(other.table_) || hash() == other.hash();
  }

 private:
  struct Table {
    void set(std::string_view name, Attribute value);
    void rehash();

    std::vector<Entry> entries;
    Hash hash;
  };

  CopyOnWrite<Table> table_;
};

}  // namespace gradatim::ir
