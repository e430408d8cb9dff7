#pragma once

#include "hub/model_source.h"
#include "hub/tokenizer.h"

namespace gradatim::hub {

// The tokens with which a model ends a text: eos_token_id in generation_config.json, or else in
// config.json, and the tokenizer's eos_token, which is what training puts there.
std::vector<TokenId> read_stop_tokens(const ModelSource& source, const Tokenizer& tokenizer);

}  // namespace gradatim::hub
