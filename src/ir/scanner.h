// The tokens of the text form, read on demand.
#pragma once

#include <string>
#include <string_view>

namespace gradatim::ir {

// Every member skips the blanks and comments after what it reads. Line ends are blanks only inside
// round and square brackets.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  bool at_end() const { return rest_.empty(); }
  bool at(char c) const { return rest_.starts_with(c); }

  // Reads the punctuation mark `c`, if it is next.
  bool accept(char c);
  void expect(char c);
  // Reads a word, or throws that `what` was expected.
  std::string_view word(std::string_view what);
  bool accept_word(std::string_view word);
  std::string string();

  // Where the next token starts. Errors turn a place into a line and a column.
  std::size_t place() const { return text_.size() - rest_.size(); }
  [[noreturn]] void fail_at(std::size_t place, std::string_view message) const;
  [[noreturn]] void fail_expecting(std::string_view what) const;

 private:
  std::string_view next_word() const;
  void advance(std::size_t count);

  std::string_view text_;
  std::string_view rest_;
  int open_brackets_ = 0;
};

}  // namespace gradatim::ir
