// The special tokens that a model's files name, such as BOS and EOS.
#pragma once

#include <gradatim/tokenizer.h>

#include <map>
#include <optional>
#include <string>

#include "hub/repository.h"

namespace gradatim::hub {

// From "bos_token", "image_token" and every other name that transformers gives a chat template, to
// the token's spelling.
using TokenNames = std::map<std::string, std::string>;
TokenNames read_named_tokens(const Repository& repository);

// The id of "bos_token" or "eos_token": the tokenizer's, or else the first that config.json gives.
// A default of the tokenizer's class counts only if the model has an embedding for it.
std::optional<TokenId> find_named_token(const std::string& name, const Repository& repository,
                                        const Tokenizer& tokenizer);

// Text that was rendered from a template already starts with BOS, and gets no second one.
std::vector<TokenId> encode_with_one_bos(std::string_view text, const Tokenizer& tokenizer,
                                         std::optional<TokenId> bos);

// The first two again, for a run that began under the first rules for data: only the standard names
// that tokenizer_config.json states, or else special_tokens_map.json, whatever the tokenizer's
// class.
TokenNames read_stated_tokens(const Repository& repository);
std::optional<TokenId> find_stated_token(const std::string& name, const Repository& repository,
                                         const Tokenizer& tokenizer);

}  // namespace gradatim::hub
