// Seeded choices and data. Unlike the standard distributions, they are the same on every platform.
#pragma once

#include <random>

#include "ir/interpreter.h"

namespace gradatim::oracle {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  // One of 0, ..., count - 1.
  int below(std::int64_t count) { return static_cast<int>(engine_() % count); }
  double real(double low, double high) {
    return low + ((high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53);
  }
  bool chance(double probability) { return real(0, 1) < probability; }

  template <class Range>
  auto pick(const Range& choices) {
    return *(std::begin(choices) + below(std::ssize(choices)));
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return pick<std::initializer_list<T>>(choices);
  }

  // Uniform on [low, high), rounded down for integers. A bool is true if that number is positive.
  ir::Array array(ir::Type type, double low, double high);
  // Overwrites that share of the elements with the dtype's awkward values: NaN, the infinities and
  // both zeros, or 0, -1 and the ends of an integer's range.
  void add_special_values(ir::Array& array, double share);

 private:
  std::mt19937_64 engine_;
};

}  // namespace gradatim::oracle
