#pragma once

#include <fmt/base.h>
#include <gradatim/base.h>

namespace gradatim {

// Memory could not be had. Unlike other errors, it is no fault of the input.
class OutOfMemory : public Error {
 public:
  explicit OutOfMemory(const std::string& message) : Error(message, Code::out_of_memory) {}
};

[[noreturn]] void fail_with(fmt::string_view format, fmt::format_args args);

// Throws an Error with a formatted message.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  fail_with(format.get(), fmt::make_format_args(args...));
}

}  // namespace gradatim
