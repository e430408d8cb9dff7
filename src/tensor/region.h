// The recording of a pure body or that of a scan, and the rules that hold during it.
#pragma once

#include "tensor/tracer.h"

namespace gradatim::detail {

// Thrown to end the recording of a body that depends on its call site. Such a function runs as
// plain code on every call.
struct Unshareable {};

// While it lives, this thread's ops may use only the region's placeholders and one another. A body
// holds no effects: it returns the operand of each, and its caller records the effect again.
class Region : public Tracer {
 public:
  // A pure body refuses a tensor from outside. A scan's body captures it.
  enum class Kind : std::uint8_t { pure, scan };

  // `name` is such as "the pure module Linear".
  explicit Region(std::string name, Kind kind = Kind::pure);

  Kind kind() const { return kind_; }
  // Whether this body, or one around it, will serve other calls.
  bool is_shared() const { return is_shared_; }

  // The placeholder for an argument.
  Tensor add_argument(const Tensor& x);
  // The placeholder for a tensor that the body will name itself, such as a module's weight.
  Tensor add_shared(const Tensor& x);
  // `x` if it belongs here, or else its placeholder.
  Tensor admit(const Tensor& x);
  struct Capture {
    Tensor outside;
    Tensor placeholder;
  };
  const std::vector<Capture>& captures() const { return captures_; }
  // Throws unless the body can take a gradient for this value or state by itself.
  void check_gradient_target(Id id) const;

  // The first of `count` consecutive random keys.
  Tensor draw(std::int64_t count);
  std::int64_t draws() const { return draws_; }
  // The placeholder for the first key.
  const Tensor& key() const { return key_; }

  // Rejects a recorded tensor that anything holds but this region and `known`.
  void check_escapes(std::vector<const Tensor*> known) const;

  // Throws "<name> <fault>", with the user's line.
  [[noreturn]] void refuse(std::string_view fault) const;

 private:
  std::string name_;
  Kind kind_;
  bool is_shared_;
  ContextGuard guard_;
  std::vector<Capture> captures_;
  Tensor key_;
  Id last_placeholder_ = id_of(key_);
  std::int64_t draws_ = 0;
};

}  // namespace gradatim::detail
