// A pretrained model's tokenizer. It is part of Gradatim::hub.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradatim::hub {

class Repository;

using TokenId = std::int32_t;

// Whether encoding adds the tokens that the tokenizer puts around a text, such as Llama 3's
// <|begin_of_text|>, and whether decoding spells out tokens marked as special.
enum class SpecialTokens : std::uint8_t { include, omit };

// Byte-level BPE, as Llama 3 and Qwen use, and the byte-fallback BPE of Llama 2 and Gemma. It
// neither pads nor truncates. Any other kind of tokenizer is an Error that names the kind. Safe to
// share between threads.
class Tokenizer {
 public:
  // A model's tokenizer, with the ids of transformers' AutoTokenizer. `name` is a folder, or a name
  // on the Hugging Face Hub.
  static Tokenizer from_pretrained(const std::string& name);
  // The same, for the library's own use.
  explicit Tokenizer(const Repository& repository);
  // A tokenizer.json alone, with the ids of the `tokenizers` library.
  explicit Tokenizer(const std::filesystem::path& path);

  // `text` is UTF-8. Added tokens that it spells out become their ids, unless the model sets
  // split_special_tokens.
  std::vector<TokenId> encode(std::string_view text,
                              SpecialTokens special = SpecialTokens::include) const;

  // The text of a whole sequence, as transformers' `decode` gives it. A broken character is U+FFFD.
  std::string decode(std::span<const TokenId> ids,
                     SpecialTokens special = SpecialTokens::include) const;

  // The id of a token as tokenizer.json spells it.
  std::optional<TokenId> find(const std::string& token) const;

  // One more than the highest id.
  std::int64_t vocabulary_size() const;

  // ---- For text that comes or goes in pieces

  // For text that continues earlier text, and so gets no space and no special tokens before it.
  std::vector<TokenId> encode_rest(std::string_view text) const;
  // Whether, with other text around them, a merge could join the ends of these two neighbours. They
  // lie on the two sides of a word's end.
  bool may_merge_across_words(TokenId left, TokenId right) const;

  // The bytes that the tokens stand for, which may begin or end inside a character. Each token
  // gives the same wherever it is, so a space that encoding put before the text stays.
  std::string bytes_of(std::span<const TokenId> ids,
                       SpecialTokens special = SpecialTokens::include) const;
  // Whether it is one of the tokens that spell out a character which has none, such as "<0x0A>".
  bool is_byte_fallback(TokenId id) const;
  // What transformers drops from the start of a decoded text: that space, or nothing.
  const std::string& stripped_prefix() const;

 private:
  struct Stages;
  std::shared_ptr<const Stages> stages_;
};

}  // namespace gradatim::hub
