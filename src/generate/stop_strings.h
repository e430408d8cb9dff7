#pragma once

#include <span>
#include <string>

namespace gradatim::generate {

// Passes on a text up to the first of some strings, which may arrive in pieces.
class StopStrings {
 public:
  // None is empty, and they must outlive this.
  explicit StopStrings(std::span<const std::string> strings) : strings_(strings) {}

  // Returns what is now known to come before any of them.
  std::string add(std::string_view piece);
  bool is_stopped() const { return is_stopped_; }
  // Whether adding the piece would stop it.
  bool would_stop(std::string_view piece) const;
  // What was held back, for a text that ends otherwise.
  const std::string& rest() const { return held_; }

 private:
  std::span<const std::string> strings_;
  std::string held_;
  bool is_stopped_ = false;
};

}  // namespace gradatim::generate
