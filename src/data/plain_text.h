#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "hub/tokenizer.h"

namespace gradatim::data {

// Called with a run of tokens and the line that it starts on.
using TokenVisitor = std::function<void(std::span<const hub::TokenId>, std::int64_t line)>;

// Visits, a piece at a time, the tokens that encoding the whole file at once would give.
void tokenize_file(const std::filesystem::path& path, const hub::Tokenizer& tokenizer,
                   const TokenVisitor& visit);

}  // namespace gradatim::data
