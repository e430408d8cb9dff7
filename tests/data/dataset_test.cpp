// Sequences are compared with transformers' tokens in tests/python/test_data.py.
#include "data/dataset.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "data/packer.h"
#include "hub/tokenizer/unicode.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace gradatim::data {
namespace {

using Json = nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAreArray;

constexpr int kIgnored = -100;
constexpr int kBos = 256;
constexpr int kEos = 257;
constexpr const char* kOneTurn =
    R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "abc"}]})";

std::vector<int> ids(const Tensor& tensor) { return tensor.to_vector<int>(); }

// Counted from 0 across epochs.
Batch batch_of(auto&& dataset, int index) {
  Position position;
  for (int i = 0; i < index; ++i) dataset.next(position);
  return dataset.next(position);
}

// A model whose every byte is its own id.
class Data : public ScratchTest {
 protected:
  void SetUp() override {
    ScratchTest::SetUp();
    for (int byte = 0; byte < 256; ++byte) {
      tokenizer["model"]["vocab"][hub::spell_bytes(std::string(1, static_cast<char>(byte)))] = byte;
    }
  }

  void prepend_bos() {
    tokenizer["post_processor"] = Json::parse(R"({"type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}],
        "special_tokens": {"<s>": {"ids": [256]}}})");
  }

  Encoder encoder(Rules rules = Rules::current) const {
    put("model/tokenizer.json", tokenizer.dump());
    put("model/tokenizer_config.json", config.dump());
    return Encoder(hub::Repository(folder / "model"), /*now=*/0, rules);
  }

  Corpus corpus(const std::filesystem::path& path) const {
    return {path.string(), list_data_files(path), encoder()};
  }
  Dataset open(const std::filesystem::path& path, const Batching& batching) const {
    return {corpus(path), batching};
  }
  Dataset records(std::string_view lines, const Batching& batching) const {
    return open(put("a.jsonl", lines), batching);
  }
  Dataset text(std::string_view contents, const Batching& batching) const {
    return open(put("a.txt", contents), batching);
  }

  Json tokenizer = Json::parse(R"({
    "added_tokens": [{"id": 256, "content": "<s>", "special": true},
                     {"id": 257, "content": "</s>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"type": "BPE", "merges": []}})");
  Json config = {{"bos_token", "<s>"},
                 {"eos_token", "</s>"},
                 {"chat_template",
                  "{% for m in messages %}"
                  "{{ '[' + m.content + ']' if m.role == 'user' else m.content + eos_token }}"
                  "{% endfor %}"}};
};

TEST_F(Data, TheLastBatchIsFilledWithIgnoredSequences) {
  Dataset dataset = text("\1\2\3\4\5\6\7", {.sequences = 2, .length = 2, .pack = true});
  EXPECT_EQ(describe(dataset.summary()),
            "3 sequences of 2 tokens (1 token left over), from 1 file of plain text");
  const Batch last = batch_of(dataset, 1);
  EXPECT_THAT(ids(last.labels), ElementsAre(5, 6, kIgnored, kIgnored));
  EXPECT_EQ(last.token_count, 2);
  EXPECT_EQ(last.target_count, 1);
  EXPECT_FALSE(last.positions.defined());
  EXPECT_FALSE(blank_batch(dataset.batching()).positions.defined());
  EXPECT_THAT(ids(batch_of(dataset, 2).tokens), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT([&] { dataset.sequence(3); }, fails_with("the data makes 3"));
}

TEST_F(Data, ShortBatchesArePaddedToAFewLengths) {
  std::string lines;
  for (const int letters : {3, 20, 70, 90, 1, 2, 240, 5})
    lines += Json{{"text", std::string(letters, 'a')}}.dump();
  Dataset dataset = records(lines, {.sequences = 2, .length = 250, .trim = true});
  const auto has_length = [](int length) { return testing::Field(&Batching::length, length); };
  EXPECT_THAT(dataset.shapes(),
              ElementsAre(has_length(250), has_length(96), has_length(32), has_length(16)));
  Position position;
  for (const int length : {32, 96, 16, 250})
    EXPECT_EQ(dataset.next(position).tokens.size(1), length);
  EXPECT_THAT(records(lines, {.length = 250, .pack = true, .trim = true}).shapes(),
              ElementsAre(has_length(250)));
}

TEST_F(Data, ShufflingDependsOnSeedAndEpochAlone) {
  const std::string letters = "abcdefghijklmnopqrstuvwxyz";
  const auto shuffled = [&](std::uint64_t seed) {
    return text(letters, {.sequences = 13, .length = 2, .shuffle_seed = seed});
  };
  Dataset dataset = shuffled(1);
  const auto first = ids(batch_of(dataset, 0).tokens);
  const auto second = ids(batch_of(dataset, 1).tokens);
  EXPECT_THAT(second, UnorderedElementsAreArray(letters));
  EXPECT_NE(second, first);
  EXPECT_EQ(ids(batch_of(dataset, 0).tokens), first);
  EXPECT_EQ(ids(batch_of(shuffled(1), 1).tokens), second);
  EXPECT_NE(ids(batch_of(shuffled(2), 0).tokens), first);
}

TEST_F(Data, TheTextsOfAFolderAreJoinedByEos) {
  put("texts/2.txt", "cd");
  put("texts/1.txt", "ab");
  EXPECT_THAT(open(folder / "texts", {.length = 5}).sequence(0).tokens,
              ElementsAre('a', 'b', kEos, 'c', 'd'));
}

TEST_F(Data, ATextWithNoPlaceToCutIsRefused) {
  EXPECT_THAT([&] { text(std::string(17 << 20, 'a'), {}); },
              fails_with("a.txt, line 1: the text runs on for 16 MiB"));
}

TEST_F(Data, AByteOrderMarkChangesNothing) {
  const std::string lines = "{\"text\": \"a\"}\n{\"text\": \"b\"}\n";
  for (const std::string& bytes : {lines, "\xEF\xBB\xBF" + lines}) {
    Dataset dataset = records(bytes, {.sequences = 2});
    EXPECT_EQ(dataset.summary().examples, 2);
    EXPECT_THAT(ids(batch_of(dataset, 0).tokens), ElementsAre('a', kEos, 'b', kEos));
  }
}

TEST_F(Data, EosIsLearnedEvenIfItPads) {
  for (const int eos : {0, 2}) {
    config = Json::object();
    put("model/config.json", Json{{"eos_token_id", {eos, 9}}}.dump());
    const Batch batch = batch_of(
        records(R"({"text": "\u0005\u0006"} {"text": "\u0007"})", {.sequences = 2, .length = 3}),
        0);
    EXPECT_THAT(ids(batch.labels), ElementsAre(5, 6, eos, 7, eos, kIgnored));
    EXPECT_EQ(batch.token_count, 5);
    EXPECT_EQ(batch.target_count, 3);
  }
}

TEST(Packer, NoDocumentIsAskedToPredictTheNext) {
  std::vector<Sequence> sequences;
  Packer packer(5, [&](const Sequence& sequence) { sequences.push_back(sequence); });
  packer.add({{5, 6, 7}, std::vector(3, Role::target)});
  packer.add({{8, 9}, std::vector(2, Role::target)});
  packer.finish();
  const Batch batch = make_batch(sequences, {.length = 5, .pack = true});
  EXPECT_THAT(ids(batch.positions), ElementsAre(0, 1, 2, 0, 1));
  EXPECT_THAT(ids(batch.labels), ElementsAre(kIgnored, 6, 7, kIgnored, 9));
  EXPECT_EQ(batch.target_count, 3);
}

TEST_F(Data, PackedDocumentsStartAfresh) {
  const Batch batch =
      batch_of(records(R"({"text": "ab"} {"text": "c"})", {.length = 7, .pack = true}), 0);
  EXPECT_THAT(ids(batch.tokens), ElementsAre('a', 'b', kEos, 'c', kEos, 0, 0));
  EXPECT_THAT(ids(batch.positions), ElementsAre(0, 1, 2, 0, 1, 0, 1));
  EXPECT_THAT(ids(batch.labels),
              ElementsAre(kIgnored, 'b', kEos, kIgnored, kEos, kIgnored, kIgnored));
  EXPECT_EQ(batch.target_count, 3);
  EXPECT_EQ(blank_batch({.length = 7, .pack = true}).positions.shape(), batch.positions.shape());
}

TEST_F(Data, PackingKeepsEveryExampleWholeAndWastesLittle) {
  std::string lines;
  std::vector<std::string> examples;
  for (int i = 0; i < 500; ++i) {
    examples.push_back(std::to_string(i) + std::string(i * 37 % 50, 'x'));
    lines += Json{{"text", examples.back()}}.dump();
  }
  const Dataset dataset = records(lines, {.length = 64, .pack = true});
  std::vector<std::string> found;
  for (std::int64_t r = 0; r < dataset.sequences(); ++r) {
    const Sequence sequence = dataset.sequence(r);
    ASSERT_LE(sequence.size(), 64);
    for (std::int64_t i = 0; i < sequence.size(); ++i) {
      if (sequence.roles[i] == Role::start) found.emplace_back();
      if (sequence.tokens[i] != kEos) found.back() += static_cast<char>(sequence.tokens[i]);
    }
  }
  EXPECT_THAT(found, UnorderedElementsAreArray(examples));
  EXPECT_GT(dataset.summary().tokens, 0.9 * 64 * dataset.sequences());
}

TEST_F(Data, OnlyAReplyAndItsEndAreLearned) {
  EXPECT_THAT(ids(batch_of(records(kOneTurn, {.length = 7}), 0).labels),
              ElementsAre(kIgnored, kIgnored, kIgnored, 'a', 'b', 'c', kEos));
  EXPECT_THAT(ids(batch_of(records(kOneTurn, {.length = 5}), 0).labels),
              ElementsAre(kIgnored, kIgnored, kIgnored, 'a', 'b'));
}

TEST_F(Data, ThereIsOneBos) {
  prepend_bos();
  config["chat_template"] = "{{ bos_token }}" + config["chat_template"].get<std::string>();
  EXPECT_THAT(records(kOneTurn, {.length = 9}).sequence(0).tokens,
              ElementsAre(kBos, '[', 'q', ']', 'a', 'b', 'c', kEos));
  EXPECT_THAT(text("ab", {.length = 3}).sequence(0).tokens, ElementsAre(kBos, 'a', 'b'));
  for (const char* line : {R"({"text": "ab"})", R"({"text": "<s>ab</s>"})",
                           R"({"prompt": "<s>a", "completion": "b"})"}) {
    EXPECT_THAT(records(line, {.length = 9}).sequence(0).tokens, ElementsAre(kBos, 'a', 'b', kEos));
  }
}

TEST_F(Data, ASequenceIsShownWithItsMask) {
  const Dataset dataset = records(R"(
      {"instruction": "a", "input": "b", "output": "c"}
      {"prompt": "d", "completion": "e"}
      {"prompt": [{"role": "assistant", "content": "f"}, {"role": "user", "content": "g"}],
       "completion": [{"role": "assistant", "content": "h"}]})",
                                  {.length = 32, .pack = true});
  EXPECT_EQ(format_sequence(dataset.sequence(0), encoder().tokenizer()), R"(18 tokens, 6 learned
        0-5  context  "[a\n\nb]"
        6-7  learned  "c</s>"

        8-8  context  "d"
       9-10  learned  "e</s>"

      11-15  context  "f</s>[g]"
      16-17  learned  "h</s>"
)");
}

TEST_F(Data, WhatIsCutOrSkippedIsCounted) {
  const Dataset dataset = records(R"({"text": "abc"}
      {"text": " "}
      {"prompt": "abcd", "completion": "e"}
      {"prompt": "abc", "completion": "de"}
      {"text": "abcd"}
      {"messages": [{"role": "user", "content": "a long question"}]})",
                                  {.length = 4});
  const std::string first = " (the first is " + (folder / "a.jsonl").string() + ", line ";
  EXPECT_EQ(describe(dataset.summary()),
            "3 sequences of up to 4 tokens, from 6 examples in 1 file; 7 of 12 tokens are learned\n"
            "Cut 2 examples to data.length, losing 3 tokens" +
                first +
                "4)\n"
                "Skipped 1 example whose prompt alone fills data.length" +
                first +
                "3)\n"
                "Skipped 2 examples with no text or reply to learn" +
                first + "2)");
  EXPECT_THAT([&] { records(kOneTurn, {.length = 3}); }, fails_with("prompt alone fills"));
  EXPECT_THAT([&] { records("\n", {}); }, fails_with("a.jsonl holds no records"));
}

TEST_F(Data, WhatIsUnwantedOrIgnoredIsReported) {
  config["chat_template"] = "{{ mood }}" + config["chat_template"].get<std::string>();
  const Dataset dataset = records(R"({"prompt": "a", "completion": "b", "label": false}
      {"id": 1, "chat_template_kwargs": {"mood": "!", "tone": 1}, "messages": [
       {"role": "user", "content": "q", "score": 0.5}, {"role": "assistant", "content": "a"}]})",
                                  {.length = 9});
  EXPECT_THAT(dataset.sequence(0).tokens, ElementsAre('!', '[', 'q', ']', 'a', kEos));
  EXPECT_THAT(describe(dataset.summary()), HasSubstr("Skipped 1 example whose label is false"));
  EXPECT_THAT(describe(dataset.summary()),
              HasSubstr(R"(Ignored the fields "id", "score", "tone")"));
}

TEST_F(Data, TheLengthFitsAllButAFewExamples) {
  const auto lines_of = [](std::initializer_list<std::pair<int, int>> counts_and_tokens) {
    std::string lines;
    for (const auto& [count, tokens] : counts_and_tokens) {
      for (int i = 0; i < count; ++i) lines += Json{{"text", std::string(tokens - 1, 'a')}}.dump();
    }
    return lines + R"({"text": ""})";
  };
  for (const auto& [lines, length] : {std::pair{lines_of({{3, 64}}), 64},
                                      {lines_of({{3, 65}}), 128},
                                      {lines_of({{200, 5}, {2, 300}}), 64},
                                      {lines_of({{200, 5}, {9, 100}, {1, 150}}), 192},
                                      {lines_of({{200, 5}, {9, 100}, {1, 400}}), 128},
                                      {lines_of({{2, 900}}), 500}}) {
    Corpus measured = corpus(put("a.jsonl", lines));
    EXPECT_EQ(measured.fitting_length(/*usual=*/64, /*limit=*/500), length);
    // A resumed run reads them at that length directly.
    const Batching batching{.length = length, .pack = true};
    const Dataset first(std::move(measured), batching);
    const Dataset again = records(lines, batching);
    EXPECT_EQ(first.hash(), again.hash());
    EXPECT_EQ(describe(first.summary()), describe(again.summary()));
  }
}

TEST_F(Data, TheEndOfAReplyIsRemembered) {
  const auto prompting = [&](const std::string& closing) {
    config["chat_template"] = "{% for m in messages %}{{ m.content }}" + closing + "{% endfor %}";
    return records(kOneTurn, {.length = 32}).prompting();
  };
  EXPECT_THAT(prompting(" <s>\n").end_tokens, ElementsAre(kBos));
  EXPECT_THAT(prompting("#\n").end_tokens, ElementsAre('#'));
  EXPECT_THAT(prompting(" [END]\n").end_strings, ElementsAre("[END]"));
  EXPECT_THAT(prompting("b").end_tokens, ElementsAre(kEos));
  EXPECT_THAT(prompting("").end_tokens, ElementsAre(kEos));
}

TEST_F(Data, RepliesWithNoEndMarkerOfTheirOwnGetAnEos) {
  config["chat_template"] = "{% for m in messages %}{{ m.content }}#{% endfor %}";
  const std::string ambiguous = std::string(kOneTurn) + R"({"text": "t"} {"messages": [
      {"role": "user", "content": "long question"}, {"role": "assistant", "content": "d#e"}]})";
  EXPECT_THAT(records(kOneTurn, {.length = 32}).sequence(0).tokens,
              ElementsAre('q', '#', 'a', 'b', 'c', '#'));
  EXPECT_EQ(records(kOneTurn, {.length = 6}).summary().cut.count, 0);
  // The last record decides for the first, even if it is cut.
  const Dataset dataset = records(ambiguous, {.length = 8});
  EXPECT_THAT(dataset.sequence(0).tokens, ElementsAre('q', '#', 'a', 'b', 'c', '#', kEos));
  EXPECT_EQ(dataset.sequence(0).roles.back(), Role::target);
  EXPECT_THAT(dataset.sequence(1).tokens, ElementsAre('t', kEos));

  config.erase("eos_token");
  EXPECT_THAT([&] { records(ambiguous, {.length = 8}); }, fails_with("has no token to end"));
}

TEST_F(Data, TheFirstRulesKeepTheTokensThatWereStated) {
  config = {{"eos_token", "</s>"},
            {"eot_token", "<s>"},
            {"chat_template", "{% for m in messages %}{{ m.content }}{{ eot_token }}{% endfor %}"}};
  put("model/special_tokens_map.json", R"({"eos_token": {"content": "<s>"}})");
  EXPECT_EQ(encoder().eos(), kBos);
  Encoder first = encoder(Rules::first);
  EXPECT_EQ(first.eos(), kEos);
  const Chat chat{.messages = {{"user", "q"}, {"assistant", "a"}}};
  EXPECT_THAT(first.encode(chat, 8).sequence.tokens, ElementsAre('q', 'a'));
}

TEST_F(Data, TheHashFollowsTokensAndMasks) {
  const auto hash = [&](std::string_view lines) { return records(lines, {.length = 8}).hash(); };
  const Hash usual = hash(R"({"prompt": "a", "completion": "bc"} {"text": "d"})");
  EXPECT_EQ(hash(R"([{"Completion": "bc", "prompt": "a"}, {"text": "d", "id": 1}])"), usual);
  EXPECT_NE(hash(R"({"prompt": "ab", "completion": "c"} {"text": "d"})"), usual);
  EXPECT_NE(hash(R"({"prompt": "A", "completion": "bc"} {"text": "d"})"), usual);
  EXPECT_NE(hash(R"({"text": "d"} {"prompt": "a", "completion": "bc"})"), usual);
}

TEST_F(Data, AnIdBeyondTheModelIsLocated) {
  std::string lines;
  for (int i = 0; i < 150'000; ++i) lines += "a\n";
  const Dataset plain = text(lines + "<s>", {.length = 1000});
  EXPECT_NO_THROW(plain.check_vocabulary(257));
  EXPECT_THAT([&] { plain.check_vocabulary(256); },
              fails_with("a.txt, line 150001: the token \"<s>\" has the id 256"));
  EXPECT_THAT([&] { records("\n{\"text\": \"a\"}", {}).check_vocabulary(257); },
              fails_with("a.jsonl, line 2: the token \"</s>\""));
}

TEST_F(Data, ATemplateIsNeverGuessed) {
  const std::vector<std::pair<Json, std::string>> cases = {
      {nullptr, "has no chat template"},
      {"{% include 'a' %}", "the tag 'include' is not supported"},
      {"{{ raise_exception('No') }}", "it objects: No"},
      {"{{ messages[0].content }}", "cannot tell where the chat template puts message 2"},
      {"{{ messages[1].content ~ messages[1].content }}", "cannot tell where"}};
  for (const auto& [source, message] : cases) {
    config["chat_template"] = source;
    EXPECT_THAT([&] { records(kOneTurn, {}); }, fails_with("a.jsonl, line 1: "));
    EXPECT_THAT([&] { records(kOneTurn, {}); }, fails_with(message));
    EXPECT_EQ(records(R"({"text": "a"})", {}).sequences(), 1);
  }
}

TEST_F(Data, ABaseModelGetsAlpacasPrompt) {
  config.erase("chat_template");
  const char* line = R"({"instruction": "a", "input": "b", "output": "c"})";
  EXPECT_THAT(format_sequence(records(line, {.length = 512}).sequence(0), encoder().tokenizer()),
              HasSubstr(R"(request.\n\n### Instruction:\na\n\n### Input:\nb\n\n### Response:\n")"));
  config.erase("eos_token");
  EXPECT_THAT([&] { records(line, {}); }, fails_with("has no token to end an example with"));
}

TEST_F(Data, SequencesWaitUnseenInTmpdir) {
  const auto before = os::environment("TMPDIR");
  setenv("TMPDIR", (folder / "spill").c_str(), 1);
  EXPECT_THAT([&] { text("ab", {}); }, fails_with("spill: No such file or directory; set TMPDIR"));
  std::filesystem::create_directory(folder / "spill");
  const Dataset dataset = text("ab", {});
  EXPECT_TRUE(std::filesystem::is_empty(folder / "spill"));
  before ? setenv("TMPDIR", before->c_str(), 1) : unsetenv("TMPDIR");
}

// The text of each sequence of a part.
std::vector<std::string> texts_of(Corpus& corpus, const Batching& batching, Part part) {
  const Dataset dataset(corpus, batching, part);
  std::vector<std::string> texts;
  for (std::int64_t i = 0; i < dataset.sequences(); ++i) {
    std::vector<hub::TokenId> tokens = dataset.sequence(i).tokens;
    std::erase(tokens, kEos);
    texts.push_back(corpus.encoder().tokenizer().bytes_of(tokens));
  }
  return texts;
}

TEST_F(Data, AFractionOfTheExamplesIsHeldOutByTheSeedAlone) {
  std::string lines;
  std::vector<std::string> all;
  for (int i = 10; i < 50; ++i) {
    all.push_back(std::to_string(i));
    lines += Json{{"text", all.back()}}.dump();
  }
  const auto divided = [&](double fraction, std::uint64_t seed) {
    return Corpus("a", list_data_files(put("a.jsonl", lines)), encoder(), {}, {fraction, seed});
  };
  const auto held_out = [&](Corpus corpus, std::int64_t length = 8) {
    return texts_of(corpus, {.length = length}, Part::held_out);
  };
  Corpus corpus = divided(0.1, 7);
  std::vector<std::string> both = texts_of(corpus, {.length = 8}, Part::train);
  const std::vector<std::string> held = texts_of(corpus, {.length = 8}, Part::held_out);
  EXPECT_EQ(held.size(), 4);
  both.insert(both.end(), held.begin(), held.end());
  EXPECT_THAT(both, UnorderedElementsAreArray(all));
  EXPECT_EQ(held_out(divided(0.1, 7), 64), held);
  EXPECT_NE(held_out(divided(0.1, 8)), held);
  EXPECT_EQ(held_out(divided(0.001, 7)).size(), 1);
  EXPECT_EQ(held_out(divided(0.999, 7)).size(), 39);

  Corpus packed = divided(0.1, 7);
  EXPECT_THAT(texts_of(packed, {.length = 16, .pack = true}, Part::held_out),
              ElementsAre(held[0] + held[1] + held[2] + held[3]));
  lines = R"({"text": "a"})";
  EXPECT_THAT([&] { held_out(divided(0.5, 0)); }, fails_with("has one example"));
}

TEST_F(Data, TheEndOfPlainTextIsHeldOut) {
  Corpus corpus("a", list_data_files(put("a.txt", "abcdefghijklmnopqrst")), encoder(), {}, {0.25});
  EXPECT_THAT(texts_of(corpus, {.length = 2}, Part::held_out), ElementsAre("pq", "rs"));
  EXPECT_THAT(texts_of(corpus, {.length = 7}, Part::held_out), ElementsAre("pqrst"));
  EXPECT_THAT(texts_of(corpus, {.length = 7}, Part::train), ElementsAre("abcdefg", "hijklmn"));
}

}  // namespace
}  // namespace gradatim::data
