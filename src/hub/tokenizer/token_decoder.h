#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/tokenizer/bpe.h"
#include "hub/tokenizer/replacement.h"

namespace gradatim::hub {

// Says what the spelling of a token stands for.
class TokenDecoder {
 public:
  // From the "decoder" of a tokenizer.json. That is ByteLevel for an alphabet of bytes. For one of
  // characters it is Replace, ByteFallback, Fuse and Strip, in that order.
  TokenDecoder(const nlohmann::json& stage, Alphabet alphabet);

  std::string bytes_of(std::string_view token, bool is_added) const;
  // For a token such as "<0x0A>".
  std::optional<char> fallback_byte(std::string_view token) const;
  // What a whole text loses, if it starts with it.
  const std::string& stripped_prefix() const { return stripped_prefix_; }

 private:
  Alphabet alphabet_;
  std::vector<Replacement> replacements_;
  bool has_byte_fallback_ = false;
  std::string stripped_prefix_;
};

}  // namespace gradatim::hub
