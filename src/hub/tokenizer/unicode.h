// What tokenizers need of Unicode. Text is valid UTF-8; bytes need not be.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gradatim::hub {

enum class NormalForm : std::uint8_t { nfc, nfd, nfkc, nfkd };

std::string normalize(std::string_view text, NormalForm form);

// `text` is not empty.
std::string_view first_character(std::string_view text);

// Without the characters that Unicode calls white space.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);
inline bool is_blank(std::string_view text) { return trim_start(text).empty(); }

// Whether a letter or a number ends at the offset, and a separator, a punctuation mark or a control
// starts there. The offset lies inside the text.
bool ends_word(std::string_view text, std::size_t at);

// The size of `bytes` without any character that is begun at their end.
std::size_t finished_size(std::string_view bytes);
// With U+FFFD for whatever makes no character.
std::string repaired(std::string_view bytes);

// A byte-level vocabulary spells each byte as one visible character: a space is "Ġ".
std::string spell_bytes(std::string_view bytes);
// The inverse; nothing if some character stands for no byte.
std::optional<std::string> spelled_bytes(std::string_view spelling);

}  // namespace gradatim::hub
