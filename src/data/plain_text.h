#pragma once

#include <gradatim/tokenizer.h>

#include <filesystem>
#include <functional>
#include <span>

#include "data/reading.h"

namespace gradatim::data {

// Called with a run of tokens and the line that it starts on.
using TokenVisitor = std::function<void(std::span<const hub::TokenId>, std::int64_t line)>;

// Visits, a piece at a time, the tokens that encoding the whole file at once would give. A file
// that turns out to hold records is an Error.
void tokenize_file(const std::filesystem::path& path, const hub::Tokenizer& tokenizer, Rules rules,
                   const TokenVisitor& visit);

}  // namespace gradatim::data
