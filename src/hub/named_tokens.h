// The special tokens that a model's files name, such as BOS and EOS.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "hub/repository.h"
#include "hub/tokenizer.h"

namespace gradatim::hub {

// From "bos_token", "eos_token" and the like to their spelling, as tokenizer_config.json or else
// special_tokens_map.json has them.
std::map<std::string, std::string> read_named_tokens(const Repository& repository);

// The id of "bos_token" or "eos_token": that of its spelling, or else the first that config.json
// gives. Nothing if the tokenizer has neither.
std::optional<TokenId> find_named_token(const std::string& name, const Repository& repository,
                                        const Tokenizer& tokenizer);

}  // namespace gradatim::hub
