#pragma once

#include <string>
#include <string_view>

namespace gradatim::generate {

// Turns bytes that arrive in pieces, as those of tokens do, into pieces of valid UTF-8. Bytes that
// make no character become U+FFFD, as in the `tokenizers` library.
class Utf8Stream {
 public:
  // The characters that `bytes` complete.
  std::string add(std::string_view bytes);
  // What stands for a character that was left unfinished.
  std::string finish();

 private:
  std::string unfinished_;
};

}  // namespace gradatim::generate
