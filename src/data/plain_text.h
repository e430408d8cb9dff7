#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "hub/tokenizer.h"

namespace gradatim::hub {

// Hears of some tokens and the line that they start on.
using TokenVisitor = std::function<void(std::span<const TokenId>, std::int64_t line)>;

// Visits, a piece at a time, the tokens that encoding the whole file at once would give.
void tokenize_file(const std::filesystem::path& path, const Tokenizer& tokenizer,
                   const TokenVisitor& visit);

}  // namespace gradatim::hub
