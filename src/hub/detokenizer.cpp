#include "hub/detokenizer.h"

#include "hub/tokenizer/unicode.h"

namespace gradatim::hub {
namespace {

std::string text_of_run(const std::string& bytes) {
  if (repaired(bytes) == bytes) return bytes;
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); ++i) text += "\uFFFD";
  return text;
}

}  // namespace

std::string Detokenizer::add(TokenId id) {
  if (id >= tokenizer_.vocabulary_size()) return "";
  const std::string bytes = tokenizer_.bytes_of({&id, 1}, special_);
  if (bytes.empty()) return "";
  if (tokenizer_.is_byte_fallback(id)) {
    run_ += bytes;
    return "";
  }
  unfinished_ += bytes;
  const std::size_t size = finished_size(unfinished_);
  std::string text = stripped(text_of_run(run_) + repaired(unfinished_.substr(0, size)));
  unfinished_.erase(0, size);
  run_.clear();
  is_at_start_ = false;
  return text;
}

std::string Detokenizer::rest() const {
  return stripped(text_of_run(run_) + repaired(unfinished_));
}

std::string Detokenizer::stripped(std::string text) const {
  const std::string& prefix = tokenizer_.stripped_prefix();
  if (is_at_start_ && text.starts_with(prefix)) text.erase(0, prefix.size());
  return text;
}

}  // namespace gradatim::hub
