// The recording of a pure body or that of a scan, and the rules that hold during it.
#pragma once

#include <unordered_map>

#include "tensor/context.h"
#include "tensor/escape_checker.h"

namespace gradatim::detail {

// A `print` or `check` that is still to be recorded. Bodies hold no effects, so a pure body returns
// the value and its caller records the op.
struct Observation {
  ir::OpKind kind;
  std::string text;
  Tensor value;
  ir::Origin origin;
};

// Ends the recording of a body that is right only where it stands, and so must be run on every
// call.
struct Unshareable {};

// While it lives, this thread's ops may use only the region's placeholders and one another.
class Region {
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

  void observe(Observation observation) { observations_.push_back(std::move(observation)); }
  const std::vector<Observation>& observations() const { return observations_; }

  // Rejects a recorded tensor that anything holds but this region and `known`.
  void check_escapes(std::vector<const Tensor*> known) const;

  // Throws "<name> <fault>", with the user's line.
  [[noreturn]] void refuse(std::string_view fault) const;

 private:
  std::string name_;
  Kind kind_;
  bool is_shared_;
  Id first_node_ = next_id();
  EscapeChecker escape_checker_;
  ContextGuard guard_;
  std::unordered_map<Id, Tensor> shared_;
  std::vector<Capture> captures_;
  Tensor key_;
  Id last_placeholder_ = id_of(key_);
  std::int64_t draws_ = 0;
  std::vector<Observation> observations_;
};

}  // namespace gradatim::detail
