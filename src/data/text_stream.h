#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "hub/text_file.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's name

namespace gradatim::data {

// A text file, gzipped or not, decoded a block at a time. It may be a pipe.
class TextStream {
 public:
  static constexpr int kEnd = -1;

  explicit TextStream(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  // The line of the next byte, from 1.
  std::int64_t line() const { return line_; }

  // The next byte of UTF-8, or kEnd.
  int peek() { return fill() ? static_cast<unsigned char>(text_[next_]) : kEnd; }
  // Consumes the next byte, which must not be kEnd.
  char take() {
    line_ += peek() == '\n' ? 1 : 0;
    return text_[next_++];
  }
  bool accept(char c) {
    if (peek() != static_cast<unsigned char>(c)) return false;
    take();
    return true;
  }

  // Consumes a block of whole characters. The view is valid until the next call, and empty at the
  // end.
  std::string_view take_block();

 private:
  bool fill() {
    while (next_ == text_.size() && !at_end_) read_block();
    return next_ < text_.size();
  }
  void read_block();

  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  hub::Converter converter_;
  std::string text_;
  std::size_t next_ = 0;
  std::int64_t line_ = 1;
  bool at_end_ = false;
};

}  // namespace gradatim::data
