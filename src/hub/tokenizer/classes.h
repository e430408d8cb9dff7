// transformers' classes of tokenizer. Most take only the vocabulary, the merges and the
// post-processor from tokenizer.json, and supply the other stages themselves.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "hub/repository.h"

namespace gradatim::hub {

enum class TokenizerClass : std::uint8_t { plain, gpt2, gpt_neox, qwen2, qwen3_5, llama, gemma };

// The arguments of a class that change its stages.
struct ClassOptions {
  // Each class has its own default.
  std::optional<bool> add_prefix_space;
  // Whether LlamaTokenizer puts that space after each added token too.
  bool legacy = false;
  std::string unk_token;
};

// The class that AutoTokenizer picks from tokenizer_config.json and config.json. One that we do not
// implement is an Error, and so is one that would misread `file`, the tokenizer.json.
TokenizerClass find_tokenizer_class(const Repository& repository, const nlohmann::json& file);

// The text of a tokenizer_config.json that picks the same class with no config.json beside it.
// `config` is the present text, or empty if there is no such file. It is left as it is for a class
// that we do not implement.
std::string with_tokenizer_class(const std::string& config, const Repository& repository);

// From "eos_token" and the like to their spelling, where no file says otherwise.
std::map<std::string, std::string> default_tokens(TokenizerClass kind);

// Whether the "padding" of tokenizer.json gives the default pad_token.
bool takes_pad_token_from_file(TokenizerClass kind);

// Replaces what the class does not take from `file`, a tokenizer.json.
void replace_stages(nlohmann::json& file, TokenizerClass kind, const ClassOptions& options);

}  // namespace gradatim::hub
