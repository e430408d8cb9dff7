#pragma once

#include <gmock/gmock.h>
#include <gradatim/base.h>

#include <string>

namespace gradatim {

// Matches a function that throws an Error with `text` in its message.
inline auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

}  // namespace gradatim
