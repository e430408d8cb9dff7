#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace gradatim::hub {

using PieceVisitor = std::function<void(std::string_view)>;

// Where a text is cut at each match. With `matches_only`, what lies between matches is dropped.
enum class Cut : std::uint8_t { around, before, after, matches_only };

// A regular expression from a tokenizer.json. Those are written for Oniguruma and run here on
// PCRE2, so syntax that the two read differently is translated or refused.
class Pattern {
 public:
  explicit Pattern(const std::string& source);

  // Matches the string as it is.
  static Pattern literal(std::string_view text);

  // Visits the pieces of valid UTF-8 in order, if not empty.
  void split(std::string_view text, const PieceVisitor& visit, Cut cut = Cut::around) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace gradatim::hub
