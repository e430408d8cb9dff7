#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/small_vector.h"

namespace gradatim {

// 128 bits: wide enough for the caches to take equal hashes for equal contents.
struct Hash {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  auto operator<=>(const Hash&) const = default;
  std::string hex() const;
};

Hash hash_bytes(std::string_view bytes);

// Hashes a sequence of values. Lengths go in too, so that no two sequences run together.
class Hasher {
 public:
  template <class T>
    requires std::is_scalar_v<T> || std::is_same_v<T, Hash>
  void add(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
  void add(std::string_view text) {
    add(text.size());
    bytes_.append(text.data(), text.size());
  }
  template <class T>
  void add(const std::vector<T>& values) {
    add(values.size());
    for (const T& value : values) add(value);
  }
  template <class T, std::size_t N>
  void add(const SmallVector<T, N>& values) {
    add(values.size());
    for (const T& value : values) add(value);
  }

  Hash finish() const { return hash_bytes({bytes_.data(), bytes_.size()}); }

 private:
  SmallVector<char, 192> bytes_;
};

}  // namespace gradatim
