// What tokenizer_config.json, special_tokens_map.json and added_tokens.json do to a tokenizer, as
// AutoTokenizer of transformers 5 reads them.
#pragma once

#include <array>
#include <vector>

#include "hub/tokenizer/added_tokens.h"
#include "hub/tokenizer/classes.h"

namespace gradatim::hub {

// In the order in which transformers adds those that the vocabulary lacks.
inline constexpr auto kStandardTokenNames = std::to_array<std::string_view>(
    {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"});

struct TokenizerConfig {
  TokenizerClass kind = TokenizerClass::plain;
  ClassOptions options;
  // Whether a special token that a text spells out is encoded as any other text is.
  bool split_special_tokens = false;
  // From "eos_token", "image_token" and the like to their spelling.
  std::map<std::string, std::string> named_tokens;
  // In the order in which they get their ids. One that is repeated takes its later options.
  std::vector<AddedToken> added_tokens;
};

// `file` is the repository's tokenizer.json. A setting that we cannot honour is an Error.
TokenizerConfig read_tokenizer_config(const Repository& repository, const nlohmann::json& file);

}  // namespace gradatim::hub
