// Every function here takes valid UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gradatim::hub {

enum class NormalForm : std::uint8_t { nfc, nfd, nfkc, nfkd };

std::string normalize(std::string_view text, NormalForm form);

// Without the characters that Unicode calls white space.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

// A byte-level vocabulary spells each byte as one visible character: a space is "Ġ".
// `bytes` need not be UTF-8.
std::string spell_bytes(std::string_view bytes);
// The inverse; nothing if some character stands for no byte.
std::optional<std::string> spelled_bytes(std::string_view spelling);

}  // namespace gradatim::hub
