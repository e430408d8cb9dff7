#include <gradatim/tokenizer.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "hub/detokenizer.h"
#include "hub/model_source.h"
#include "hub/text_file.h"
#include "hub/tokenizer/added_tokens.h"
#include "hub/tokenizer/bpe.h"
#include "hub/tokenizer/config.h"
#include "hub/tokenizer/fields.h"
#include "hub/tokenizer/normalizer.h"
#include "hub/tokenizer/pre_tokenizer.h"
#include "hub/tokenizer/token_decoder.h"

namespace gradatim::hub {
namespace {

using Json = nlohmann::json;

// The tokens that go around every text.
struct Frame {
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
};

Frame parse_template(const Json& step) {
  Frame frame;
  int texts = 0;
  for (const Json& piece : list_field(step, "single")) {
    if (piece.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = string_field(field(piece, "SpecialToken"), "id");
    const Json& token = field(field(step, "special_tokens"), name);
    if (token.is_null()) fail("its template uses '{}' and does not define it", name);
    for (const Json& id : list_field(token, "ids")) {
      (texts == 0 ? frame.prefix : frame.suffix).push_back(token_id(id, name));
    }
  }
  if (texts != 1) fail("its template must hold the text once, not {} times", texts);
  return frame;
}

Frame parse_post_processor(const Json& stage) {
  std::optional<Frame> frame;
  for (const Json* step : steps_of(stage, "processors")) {
    const std::string kind = string_field(*step, "type");
    if (kind == "ByteLevel") continue;  // It only adjusts offsets.
    if (kind != "TemplateProcessing") refuse("post-processor", kind);
    if (frame) refuse("post-processor", "a Sequence of templates");
    frame = parse_template(*step);
  }
  return frame.value_or(Frame{});
}

// Words repeat, within a text and from one to the next, so their tokens are kept.
class WordCache {
 public:
  void encode(std::string_view word, const Bpe& bpe, std::vector<TokenId>& ids) {
    if (const auto seen = seen_.find(word); seen != seen_.end()) {
      ids.insert(ids.end(), seen->second.begin(), seen->second.end());
      return;
    }
    const auto begin = std::ssize(ids);
    bpe.encode(word, ids);
    if (word.size() > kLongestWord) return;
    if (seen_.size() == kMostWords) seen_.clear();
    seen_.emplace(word, std::vector(ids.begin() + begin, ids.end()));
  }

 private:
  static constexpr std::size_t kLongestWord = 64;
  static constexpr std::size_t kMostWords = 50'000;

  std::unordered_map<std::string, std::vector<TokenId>, Bpe::Hash, std::equal_to<>> seen_;
};

}  // namespace

struct Tokenizer::Stages {
  static std::shared_ptr<const Stages> build(const std::filesystem::path& path, Json file,
                                             const TokenizerConfig& config);
  Stages(const Json& file, const TokenizerConfig& config);

  void add_tokens(const Json& file, const TokenizerConfig& config);
  TokenId number(const AddedToken& token);
  void encode(std::string_view text, Place place, std::vector<TokenId>& ids) const;
  std::string_view spelling(TokenId id) const;

  // The model comes first, since its kind best explains a refusal.
  Bpe bpe;
  PreTokenizer pre_tokenizer;
  Normalizer normalizer;
  Frame frame;
  TokenDecoder decoder;
  mutable WordCache words;
  mutable std::mutex words_mutex;

  // Some added tokens are sought in the text as it comes, and the rest once it is normalized.
  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
  std::unordered_map<std::string, TokenId> added_ids;
  std::unordered_set<TokenId> special_ids;

  // Views of the keys of the vocabulary and of added_ids.
  std::unordered_map<TokenId, std::string_view> spellings;
  std::unordered_map<TokenId, std::string> bytes_of_added;
  std::int64_t size = 0;
};

std::shared_ptr<const Tokenizer::Stages> Tokenizer::Stages::build(const std::filesystem::path& path,
                                                                  Json file,
                                                                  const TokenizerConfig& config) {
  try {
    if (!field(file, "model").is_object()) fail("it has no 'model', so it is no tokenizer.json");
    replace_stages(file, config.kind, config.options);
    return std::make_shared<Stages>(file, config);
  } catch (const Error& error) {
    fail("cannot use the tokenizer {}: {}", path.string(), error.what());
  }
}

Tokenizer::Stages::Stages(const Json& file, const TokenizerConfig& config)
    : bpe(field(file, "model"), alphabet_after(field(file, "pre_tokenizer"))),
      pre_tokenizer(field(file, "pre_tokenizer")),
      normalizer(field(file, "normalizer")),
      frame(parse_post_processor(field(file, "post_processor"))),
      decoder(field(file, "decoder"), bpe.alphabet()) {
  spellings.reserve(bpe.vocabulary().size());
  for (const auto& [token, id] : bpe.vocabulary()) {
    if (!spellings.emplace(id, token).second) fail("two tokens have the id {}", id);
  }
  add_tokens(file, config);
  for (const auto& [id, token] : spellings) size = std::max<std::int64_t>(size, id + 1);
}

void Tokenizer::Stages::add_tokens(const Json& file, const TokenizerConfig& config) {
  std::map<TokenId, AddedToken> tokens;
  for (const Json& entry : list_field(file, "added_tokens")) {
    const AddedToken token = parse_added_token(entry);
    if (token.content.empty()) fail("an added token has no 'content'");
    // The `tokenizers` library numbers added tokens itself, so any other id would disagree with it.
    const TokenId stated = token_id(field(entry, "id"), token.content);
    const TokenId id = number(token);
    if (stated != id) fail("the added token '{}' has the id {}, not {}", token.content, stated, id);
    tokens[id] = token;
  }
  for (const AddedToken& token : config.added_tokens) tokens[number(token)] = token;

  for (auto& [id, token] : tokens) {
    const bool is_text = config.split_special_tokens && special_ids.contains(id);
    const bool normalize = token.normalized.value_or(!token.special);
    if (normalize) token.content = normalizer.apply(token.content, Place::start);
    if (token.content.empty())
      fail("its normalizer leaves nothing of the token '{}'", spelling(id));
    bytes_of_added[id] = decoder.bytes_of(token.content, /*is_added=*/true);
    (normalize ? normalized_tokens : raw_tokens)
        .add(std::move(token), is_text ? std::nullopt : std::optional(id));
  }
}

// The id that the token has, or else the next free one.
TokenId Tokenizer::Stages::number(const AddedToken& token) {
  const std::optional<TokenId> known = bpe.find(token.content);
  const auto [entry, is_new] =
      added_ids.emplace(token.content, known.value_or(static_cast<TokenId>(spellings.size())));
  const TokenId id = entry->second;
  if (is_new && !known && spellings.contains(id))
    fail("the added token '{}' would get the id {}, which another token has", token.content, id);
  if (token.special) special_ids.insert(id);
  spellings[id] = entry->first;
  return id;
}

void Tokenizer::Stages::encode(std::string_view text, Place place,
                               std::vector<TokenId>& ids) const {
  check_utf8(text, "the text to tokenize");
  const std::lock_guard lock(words_mutex);
  const PieceVisitor encode_part = [&](std::string_view part) { words.encode(part, bpe, ids); };
  const PieceVisitor encode_word = [&](std::string_view word) { bpe.split(word, encode_part); };
  raw_tokens.split(text, ids, [&](std::string_view raw) {
    const Place raw_place = place_of(raw, text, place);
    const std::string normalized = normalizer.apply(raw, raw_place);
    normalized_tokens.split(normalized, ids, [&](std::string_view piece) {
      pre_tokenizer.split(piece, place_of(piece, normalized, raw_place), encode_word);
    });
  });
}

std::string_view Tokenizer::Stages::spelling(TokenId id) const {
  const auto token = spellings.find(id);
  if (token == spellings.end())
    fail("no token has the id {}: the tokenizer's ids run from 0 to {}", id, size - 1);
  return token->second;
}

Tokenizer Tokenizer::from_pretrained(const std::string& name) {
  return Tokenizer(ModelSource(name).for_text());
}

Tokenizer::Tokenizer(const Repository& repository) {
  const std::filesystem::path path = repository.get("tokenizer.json");
  Json file = read_json(path);
  const TokenizerConfig config = read_tokenizer_config(repository, file);
  stages_ = Stages::build(path, std::move(file), config);
}

Tokenizer::Tokenizer(const std::filesystem::path& path)
    : stages_(Stages::build(path, read_json(path), {})) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text, SpecialTokens special) const {
  const Frame frame = special == SpecialTokens::include ? stages_->frame : Frame{};
  std::vector<TokenId> ids = frame.prefix;
  stages_->encode(text, Place::start, ids);
  ids.insert(ids.end(), frame.suffix.begin(), frame.suffix.end());
  return ids;
}

std::vector<TokenId> Tokenizer::encode_rest(std::string_view text) const {
  std::vector<TokenId> ids;
  stages_->encode(text, Place::inside, ids);
  return ids;
}

bool Tokenizer::may_merge_across_words(TokenId left, TokenId right) const {
  // A byte-level tokenizer has a pattern that cuts the words apart.
  return stages_->bpe.alphabet() == Alphabet::characters &&
         stages_->bpe.may_join(stages_->spelling(left), stages_->spelling(right));
}

std::string Tokenizer::decode(std::span<const TokenId> ids, SpecialTokens special) const {
  Detokenizer stream(*this, Detokenizer::Start::own_text, special);
  std::string text;
  for (const TokenId id : ids) text += stream.add(id);
  return text + stream.rest();
}

std::string Tokenizer::bytes_of(std::span<const TokenId> ids, SpecialTokens special) const {
  std::string text;
  for (const TokenId id : ids) {
    if (special == SpecialTokens::omit && stages_->special_ids.contains(id)) continue;
    const auto added = stages_->bytes_of_added.find(id);
    text += added != stages_->bytes_of_added.end()
                ? added->second
                : stages_->decoder.bytes_of(stages_->spelling(id), /*is_added=*/false);
  }
  return text;
}

bool Tokenizer::is_byte_fallback(TokenId id) const {
  return stages_->decoder.fallback_byte(stages_->spelling(id)).has_value();
}

const std::string& Tokenizer::stripped_prefix() const { return stages_->decoder.stripped_prefix(); }

std::optional<TokenId> Tokenizer::find(const std::string& token) const {
  const auto added = stages_->added_ids.find(token);
  return added != stages_->added_ids.end() ? added->second : stages_->bpe.find(token);
}

std::int64_t Tokenizer::vocabulary_size() const { return stages_->size; }

}  // namespace gradatim::hub
