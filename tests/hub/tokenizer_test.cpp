// Ids are compared with those of the `tokenizers` library in tests/python/test_tokenizer.py.
#include <gradatim/tokenizer.h>

#include <nlohmann/json.hpp>

#include "hub/detokenizer.h"
#include "hub/tokenizer/pattern.h"
#include "hub/tokenizer/unicode.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace gradatim::hub {
namespace {

using Json = nlohmann::json;
using testing::ElementsAre;

constexpr TokenId kAA = 256;
constexpr TokenId kAB = 257;
constexpr TokenId kAAAA = 258;
constexpr TokenId kABC = 259;
constexpr TokenId kEnd = 260;

// Each byte is its own id. No merge leads to "abc".
Json small_tokenizer() {
  Json file = Json::parse(R"({
    "added_tokens": [{"id": 260, "content": "<end>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"type": "BPE", "vocab": {"aa": 256, "ab": 257, "aaaa": 258, "abc": 259},
              "merges": ["a a", "a b", "aa aa"]}})");
  for (int byte = 0; byte < 256; ++byte) {
    file["model"]["vocab"][spell_bytes(std::string(1, static_cast<char>(byte)))] = byte;
  }
  return file;
}

// Each byte falls back to its own id.
constexpr TokenId kSpace = 256;
constexpr TokenId kA = 257;
constexpr TokenId kSpaceA = 258;
constexpr TokenId kStart = 260;

Json small_sentencepiece() {
  Json file = Json::parse(R"({
    "added_tokens": [{"id": 260, "content": "<s>", "special": true}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "byte_fallback": true, "merges": ["▁ a", "▁a ▁a"],
              "vocab": {"▁": 256, "a": 257, "▁a": 258, "▁a▁a": 259}}})");
  for (int byte = 0; byte < 256; ++byte)
    file["model"]["vocab"][fmt::format("<0x{:02X}>", byte)] = byte;
  return file;
}

// What each token gives, and then the rest.
std::vector<std::string> streamed(const Tokenizer& tokenizer, const std::vector<TokenId>& ids,
                                  Detokenizer::Start start = Detokenizer::Start::own_text) {
  Detokenizer stream(tokenizer, start);
  std::vector<std::string> pieces;
  pieces.reserve(ids.size() + 1);
  for (const TokenId id : ids) pieces.push_back(stream.add(id));
  pieces.push_back(stream.rest());
  return pieces;
}

class Tokenize : public ScratchTest {
 protected:
  // The small tokenizer, after a JSON merge patch.
  Tokenizer load(const std::string& patch = "{}") const {
    Json file = small_tokenizer();
    file.merge_patch(Json::parse(patch));
    return Tokenizer(put("tokenizer.json", file.dump()));
  }
  Tokenizer load_sentencepiece() const {
    return Tokenizer(put("tokenizer.json", small_sentencepiece().dump()));
  }
};

TEST_F(Tokenize, MergesByRankAndThenFromTheLeft) {
  const Tokenizer tokenizer = load();
  EXPECT_THAT(tokenizer.encode("aab"), ElementsAre(kAA, 'b'));
  EXPECT_THAT(tokenizer.encode("aaab"), ElementsAre(kAA, kAB));
  EXPECT_THAT(tokenizer.encode("aaaaa a"), ElementsAre(kAAAA, 'a', ' ', 'a'));
  EXPECT_THAT(tokenizer.encode(""), ElementsAre());
  EXPECT_THAT(load(R"({"model": {"merges": [["a", "b"], ["a", "a"]]}})").encode("aab"),
              ElementsAre('a', kAB));
}

TEST_F(Tokenize, IgnoreMergesTakesAWholeWordFirst) {
  EXPECT_THAT(load().encode("abc"), ElementsAre(kAB, 'c'));
  EXPECT_THAT(load(R"({"model": {"ignore_merges": true}})").encode("abc"), ElementsAre(kABC));
}

// Anything quadratic would take minutes.
TEST_F(Tokenize, TakesOneVeryLongWord) {
  const Tokenizer tokenizer = load();
  EXPECT_EQ(tokenizer.encode(std::string(100'000, 'a')), std::vector(25'000, kAAAA));
  EXPECT_EQ(tokenizer.encode(std::string(100'000, ' ') + "b").size(), 100'001);
}

TEST(Normalize, OrdersAMegabyteOfCombiningMarks) {
  std::string mixed;
  std::string below;
  std::string above;
  for (int i = 0; i < 250'000; ++i) {
    mixed += "\u0301\u0323";
    below += "\u0323";
    above += "\u0301";
  }
  EXPECT_TRUE(normalize("q" + mixed + "e\u0301", NormalForm::nfc) ==
              "q" + below + above + "\u00E9");
}

TEST_F(Tokenize, SplitsAMegabyteWithinTheLimitsOfItsPatterns) {
  const Pattern qwen(R"([^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
                     R"(\s*[\r\n]+|\s+(?!\S)|\s+)");
  const auto sizes_after = [&](char repeated) {
    std::vector<std::size_t> sizes;
    qwen.split(std::string(1'000'000, repeated) + "7",
               [&](std::string_view piece) { sizes.push_back(piece.size()); });
    return sizes;
  };
  for (const char repeated : {'a', '!', '\n'})
    EXPECT_THAT(sizes_after(repeated), ElementsAre(1'000'000, 1));
  EXPECT_THAT(sizes_after(' '), ElementsAre(999'999, 1, 1));
}

TEST_F(Tokenize, DecodingUndoesEncoding) {
  const Tokenizer tokenizer = load();
  std::string text = "aab Ġé\u00AD 漢字 🙂<end>";
  for (int byte = 0; byte < 128; ++byte) text += static_cast<char>(byte);
  EXPECT_EQ(tokenizer.bytes_of(tokenizer.encode(text)), text);
  EXPECT_EQ(tokenizer.bytes_of({{kAB, kEnd, 0xE6}}, SpecialTokens::omit), "ab\xE6");
  EXPECT_THAT([&] { tokenizer.bytes_of({{261}}); }, fails_with("no token has the id 261"));
  EXPECT_THAT([&] { tokenizer.bytes_of({{-1}}); }, fails_with("ids run from 0 to 260"));
  EXPECT_THAT([&] { tokenizer.encode("a\xFF"); }, fails_with("not UTF-8"));
}

TEST_F(Tokenize, OnlyTheStartOfATextGetsASpace) {
  const Tokenizer tokenizer = load_sentencepiece();
  EXPECT_THAT(tokenizer.encode("aé a"), ElementsAre(kSpaceA, 0xC3, 0xA9, kSpaceA));
  EXPECT_THAT(tokenizer.encode_rest("a<s>a"), ElementsAre(kA, kStart, kSpaceA));
  EXPECT_EQ(tokenizer.bytes_of(tokenizer.encode("aé\n")), " aé\n");
  EXPECT_TRUE(tokenizer.may_merge_across_words(kA, kSpace));
  EXPECT_FALSE(tokenizer.may_merge_across_words(kA, '\n'));
}

TEST_F(Tokenize, AStreamHoldsACharacterBackUntilItIsWhole) {
  EXPECT_THAT(streamed(load(), {'a', 0xE9, 0x9B, kEnd, 999, 0xAA, 0xC3}),
              ElementsAre("a", "", "", "", "", "雪", "", "\uFFFD"));
  EXPECT_THAT(streamed(load(), {0xE9, 0x9B, 'x', 0xFF}),
              ElementsAre("", "", "\uFFFDx", "\uFFFD", ""));
  // A surrogate.
  EXPECT_THAT(streamed(load(), {0xED, 0xA0, 0x80}), ElementsAre("", "\uFFFD\uFFFD", "\uFFFD", ""));
}

TEST_F(Tokenize, AStreamDropsTheFirstSpaceOfATextOfItsOwn) {
  const Tokenizer tokenizer = load_sentencepiece();
  EXPECT_THAT(streamed(tokenizer, {kStart, kSpace, kSpaceA}), ElementsAre("", "", " a", ""));
  EXPECT_THAT(streamed(tokenizer, {' ', 0xC3, 0xA9}), ElementsAre("", "", "", "é"));
  EXPECT_THAT(streamed(tokenizer, {kSpaceA}, Detokenizer::Start::continuation),
              ElementsAre(" a", ""));
}

TEST_F(Tokenize, OneBadByteSpoilsItsRunOfFallbackTokens) {
  EXPECT_THAT(streamed(load_sentencepiece(), {'\n', 0xC3, kA, '\n'}),
              ElementsAre("", "", "\uFFFD\uFFFDa", "", "\n"));
}

TEST_F(Tokenize, TakesTheLongestOfAddedTokensThatShareAStart) {
  const Tokenizer tokenizer = load(R"({"added_tokens": [{"id": 260, "content": "<u"},
    {"id": 261, "content": "<u10>"}, {"id": 262, "content": "<u1"}, {"id": 263, "content": "<u2>"}]})");
  EXPECT_THAT(tokenizer.encode("<u10><u11<u3<t<"),
              ElementsAre(261, 262, '1', 260, '3', '<', 't', '<'));
}

TEST_F(Tokenize, FindsTokensBySpelling) {
  const Tokenizer tokenizer = load();
  EXPECT_EQ(tokenizer.vocabulary_size(), 261);
  EXPECT_EQ(tokenizer.find("<end>"), kEnd);
  EXPECT_EQ(tokenizer.find("Ġ"), ' ');
  EXPECT_EQ(tokenizer.find("none"), std::nullopt);
}

TEST_F(Tokenize, ATemplateAddsItsTokensOnlyWhenAsked) {
  const Tokenizer tokenizer = load(R"({"post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "start"}}, {"Sequence": {"id": "A"}},
               {"SpecialToken": {"id": "end"}}],
    "special_tokens": {"start": {"ids": [1, 2]}, "end": {"ids": [260]}}}})");
  EXPECT_THAT(tokenizer.encode("b"), ElementsAre(1, 2, 'b', kEnd));
  EXPECT_THAT(tokenizer.encode("b<end>", SpecialTokens::omit), ElementsAre('b', kEnd));
}

TEST_F(Tokenize, RefusesWhatItCannotFollow) {
  const auto splitting = [](const std::string& pattern) {
    return R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )" +
           Json(pattern).dump() + R"(}}, {"type": "ByteLevel"}]}})";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": {"byte_fallback": true}})", "byte_fallback after ByteLevel"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "BPE with end_of_word_suffix"},
      {R"({"model": {"dropout": 0.1}})", "BPE with dropout"},
      {R"({"pre_tokenizer": null})", "decoder is missing"},
      {R"({"pre_tokenizer": null, "decoder": {"type": "ByteLevel"}})", "decoder is ByteLevel"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre-tokenizer is Whitespace"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}}})", "with no String"},
      {R"({"normalizer": {"type": "Lowercase"}})", "normalizer is Lowercase"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "post-processor is BertProcessing"},
      {R"({"decoder": {"type": "Metaspace"}})", "decoder is Metaspace"},
      {R"({"added_tokens": [{"id": 260, "content": "x y", "single_word": true}]})", "single_word"},
      {splitting("[a[b]]"), "nested character classes"},
      {splitting("a{1,2}+"), "{n,m}+"},
      {splitting("\\h"), "uses \\h"},
      {splitting("(a"), "is not valid"},
      {R"({"model": null})", "no 'model'"},
      {R"({"model": {"vocab": []}})", "no 'vocab'"},
      {R"({"model": {"vocab": {"zz": -1}}})", "the id of 'zz'"},
      {R"({"model": {"vocab": {"zz": 4294967296}}})", "the id of 'zz'"},
      {R"({"model": {"vocab": {"zz": 7}}})", "two tokens have the id 7"},
      {R"({"model": {"merges": ["ab"]}})", "not a pair"},
      {R"({"model": {"merges": ["b c"]}})", "needs 'bc'"},
      {R"({"model": {"ignore_merges": "yes"}})", "true or false"},
      {R"({"added_tokens": [{"id": 260, "content": ""}]})", "no 'content'"},
      {R"({"added_tokens": [{"id": 300, "content": "<x>"}]})", "has the id 300, not 260"},
      {R"({"added_tokens": [7]})", "a JSON number"},
      {R"({"post_processor": {"type": "TemplateProcessing"}})", "hold the text once"}};
  for (const auto& test : cases) {
    EXPECT_THAT([&] { load(test.first); }, fails_with(test.second));
    EXPECT_THAT([&] { load(test.first); }, fails_with("tokenizer.json"));
  }
}

}  // namespace
}  // namespace gradatim::hub
