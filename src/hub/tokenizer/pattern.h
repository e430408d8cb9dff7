#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace gradatim::hub {

using PieceVisitor = std::function<void(std::string_view)>;

// A regular expression from a tokenizer.json. Those are written for Oniguruma and run here on
// PCRE2, so syntax that the two read differently is translated or refused.
class Pattern {
 public:
  explicit Pattern(const std::string& source);

  // Visits each match in valid UTF-8 and each stretch between matches, in order, if not empty.
  void split(std::string_view text, const PieceVisitor& visit) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace gradatim::hub
