#pragma once

#include <gmock/gmock.h>
#include <gradatim/base.h>

#include <string>

namespace gradatim {

// Matches a function that throws an Error with `text` in its message.
inline auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

inline auto fails_with_code(Error::Code code) {
  return testing::Throws<Error>(testing::Property(&Error::code, code));
}

// What the function writes to stderr.
std::string printed_by(auto function) {
  testing::internal::CaptureStderr();
  function();
  return testing::internal::GetCapturedStderr();
}

}  // namespace gradatim
