// The members of a plain struct, without naming them.
#pragma once

#include <cstdlib>
#include <tuple>
#include <type_traits>

namespace gradatim {
namespace reflection {

struct Anything {
  // Never called, but for a local type Clang asks for a definition.
  template <class T>
  operator T() const {
    std::abort();
  }
};

// The most initializers that T takes.
template <class T, class... Given>
constexpr std::size_t count_members() {
  if constexpr (requires { T{Given{}..., Anything{}}; }) {
    return count_members<T, Given..., Anything>();
  } else {
    return sizeof...(Given);
  }
}

}  // namespace reflection

// References to all of them, in order. So code that uses this follows when the struct gains one.
template <class T>
  requires std::is_aggregate_v<T>
auto members_of(T& x) {
  constexpr std::size_t kCount = reflection::count_members<std::remove_const_t<T>>();
  static_assert(kCount >= 1 && kCount <= 24, "add a line below");
  // A macro is the only way to spell a list of names twice.
#define GRADATIM_MEMBERS(count, ...) \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = x;         \
    return std::tie(__VA_ARGS__);    \
  }
  GRADATIM_MEMBERS(1, a)
  GRADATIM_MEMBERS(2, a, b)
  GRADATIM_MEMBERS(3, a, b, c)
  GRADATIM_MEMBERS(4, a, b, c, d)
  GRADATIM_MEMBERS(5, a, b, c, d, e)
  GRADATIM_MEMBERS(6, a, b, c, d, e, f)
  GRADATIM_MEMBERS(7, a, b, c, d, e, f, g)
  GRADATIM_MEMBERS(8, a, b, c, d, e, f, g, h)
  GRADATIM_MEMBERS(9, a, b, c, d, e, f, g, h, i)
  GRADATIM_MEMBERS(10, a, b, c, d, e, f, g, h, i, j)
  GRADATIM_MEMBERS(11, a, b, c, d, e, f, g, h, i, j, k)
  GRADATIM_MEMBERS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  GRADATIM_MEMBERS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  GRADATIM_MEMBERS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  GRADATIM_MEMBERS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  GRADATIM_MEMBERS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  GRADATIM_MEMBERS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  GRADATIM_MEMBERS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  GRADATIM_MEMBERS(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  GRADATIM_MEMBERS(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
  GRADATIM_MEMBERS(21, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
  GRADATIM_MEMBERS(22, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
  GRADATIM_MEMBERS(23, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w)
  GRADATIM_MEMBERS(24, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, y)
#undef GRADATIM_MEMBERS
}

}  // namespace gradatim
