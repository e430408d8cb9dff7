#include "data/text_stream.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.h"

namespace gradatim::data {
namespace {

[[noreturn]] void fail_reading(std::string_view name) {
  fail("cannot read {}: {}", name, std::generic_category().message(errno));
}

}  // namespace

TextStream::TextStream(const std::filesystem::path& path)
    : name_(path.string()), file_(nullptr, gzclose), converter_(name_) {
  // zlib passes a file that is not gzip through as it is.
  file_.reset(gzopen(name_.c_str(), "rb"));
  if (!file_) fail_reading(name_);
}

std::string_view TextStream::take_block() {
  fill();
  const std::string_view block = std::string_view(text_).substr(next_);
  next_ = text_.size();
  line_ += std::ranges::count(block, '\n');
  return block;
}

void TextStream::read_block() {
  std::array<char, 1 << 16> block{};
  const int size = gzread(file_.get(), block.data(), block.size());
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) fail_reading(name_);
  if (error != Z_OK) {
    fail("{} is a gzip archive that is {}; fetch it again", name_,
         error == Z_BUF_ERROR ? "cut short" : "damaged");
  }
  at_end_ = size == 0;
  const bool is_first = gztell(file_.get()) == size;
  text_ = converter_.convert(std::string_view(block.data(), size), at_end_);
  // NUL is a valid character, so such a file would otherwise be learned as it is.
  if (is_first && text_.find('\0') < 4)
    fail("{} starts with a NUL, which is no text; save it as UTF-8 text", name_);
  next_ = 0;
}

}  // namespace gradatim::data
