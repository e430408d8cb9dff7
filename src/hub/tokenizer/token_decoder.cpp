#include "hub/tokenizer/token_decoder.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "hub/tokenizer/fields.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::hub {

TokenDecoder::TokenDecoder(const nlohmann::json& stage, Alphabet alphabet) : alphabet_(alphabet) {
  constexpr std::string_view kDecoder = "decoder";
  const std::vector<const nlohmann::json*> steps = steps_of(stage, "decoders");
  auto next = steps.begin();
  const auto accept = [&](std::string_view kind) {
    return next != steps.end() && string_field(**next, "type") == kind ? *next++ : nullptr;
  };

  if (alphabet == Alphabet::bytes) {
    accept("ByteLevel");
  } else {
    // With none, the `tokenizers` library would put a space between tokens.
    if (steps.empty()) refuse(kDecoder, "missing");
    while (const nlohmann::json* step = accept("Replace"))
      replacements_.push_back(Replacement::parse(*step, kDecoder));
    has_byte_fallback_ = accept("ByteFallback") != nullptr;
    if (const nlohmann::json* strip = accept("Fuse") != nullptr ? accept("Strip") : nullptr) {
      if (field(*strip, "start") != 1 || field(*strip, "stop") != 0)
        refuse(kDecoder, "Strip of anything but the first character");
      stripped_prefix_ = string_field(*strip, "content");
    }
  }
  if (next != steps.end()) refuse(kDecoder, string_field(**next, "type"));
}

std::string TokenDecoder::bytes_of(std::string_view token, bool is_added) const {
  std::string text(token);
  if (alphabet_ == Alphabet::bytes) return is_added ? text : spelled_bytes(token).value_or(text);
  if (const std::optional<char> byte = fallback_byte(token)) return {*byte};
  for (const Replacement& replacement : replacements_) text = replacement.apply(text);
  return text;
}

std::optional<char> TokenDecoder::fallback_byte(std::string_view token) const {
  if (!has_byte_fallback_ || token.size() != 6 || !token.starts_with("<0x") || token.back() != '>')
    return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token.back(), byte, 16).ptr != &token.back()) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace gradatim::hub
