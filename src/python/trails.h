// Hashes of what Python code has at hand, by which a run shows that it goes as an earlier one did.
#pragma once

#include <unordered_set>

#include "python/bindings.h"

namespace gradatim::python {

// A hash of words that takes a few cycles for each.
class Mixer {
 public:
  void add(const void* address) { add(reinterpret_cast<std::uintptr_t>(address)); }

  void add(std::uint64_t word) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    value_ = (value_ ^ word) * kGoldenRatio;
    value_ ^= value_ >> 32;
  }

  std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 1;
};

enum class Event : std::uint8_t { call, result, builtin, root, whole, flag };

// One event of a run.
struct Mark {
  std::uint64_t digest;
  // Whether it covers the running function's variables, and what the run has stored so far.
  bool has_variables;
  bool has_stores;
};

// A known object counts by its address, a string by its text, and a number only by its type. Any
// other object counts by its type and by what it holds. No Python runs.
class Digests {
 public:
  // The caller keeps both alive. The instances of the `opaque` classes are not looked into.
  Digests(const std::vector<std::uintptr_t>& known, const std::vector<nb::type_object>& opaque);

  // `frame` and `stores` may be None. Other objects that count by their addresses, such as classes,
  // go into `kept` unless that is None. Nothing if the event leads to too many new objects.
  std::optional<Mark> mark(Event event, nb::handle value, nb::handle frame, nb::handle stores,
                           nb::handle kept) const;

 private:
  class Walk;

  std::unordered_set<std::uintptr_t> known_;
  std::vector<PyObject*> opaque_;
};

// Compares a run with a trail. Its Python subclass has the methods `stores` and `leave_trail`.
class Retracer {
 public:
  Retracer(const Digests& digests, std::vector<Mark> trail)
      : digests_(&digests), trail_(std::move(trail)) {}

  void check(Event event, nb::handle value, nb::handle frame);

 private:
  const Digests* digests_;
  std::vector<Mark> trail_;
  std::size_t position_ = 0;
};

}  // namespace gradatim::python
