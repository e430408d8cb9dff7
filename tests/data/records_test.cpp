#include <fmt/format.h>
#include <zlib.h>

#include "base/files.h"
#include "data/data_files.h"
#include "data/errors.h"
#include "data/misnamed.h"
#include "data/splits.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace gradatim::data {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::Field;

std::string spell(const Text& r) { return "text " + r.text; }
std::string spell(const Completion& r) { return "pair " + r.prompt + "|" + r.completion; }
std::string spell(const Instruction& r) {
  return fmt::format("task {}|{}|{}", r.instruction, r.input, r.output);
}
std::string spell(const Unwanted& /*r*/) { return "unwanted"; }
// Context is marked with a minus.
std::string spell(const Chat& r) {
  std::string text = "chat" + (r.variables.is_null() ? "" : r.variables.dump());
  for (std::size_t i = 0; i < r.messages.size(); ++i) {
    const auto& [role, content, fields] = r.messages[i];
    text += fmt::format("|{}{}={}{}", r.context.contains(i) ? "-" : "", role, content,
                        fields.is_null() ? "" : fields.dump());
  }
  return text;
}

std::string as_utf16(std::string_view ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

std::string with_crlf(std::string_view text) {
  std::string bytes;
  for (const char c : text) bytes += c == '\n' ? "\r\n" : std::string{c};
  return bytes;
}

class Records : public ScratchTest {
 protected:
  // Each record as "LINE KIND FIELDS".
  std::vector<std::string> read(const std::string& name, std::string_view bytes) {
    std::vector<std::string> records;
    read_records(
        list_data_files(put(name, bytes)).at(0), parser, [&](const Record& record, auto line) {
          const std::string fields = std::visit([](const auto& r) { return spell(r); }, record);
          records.push_back(fmt::format("{} {}", line, fields));
        });
    return records;
  }

  std::string gzipped(std::string_view bytes) const {
    const fs::path path = folder / "archive";
    gzFile file = gzopen(path.c_str(), "wb");
    gzfwrite(bytes.data(), 1, bytes.size(), file);
    gzclose(file);
    return read_file(path);
  }

  using Cases = std::vector<std::pair<std::string, std::string>>;
  void expect_refusals(const std::string& name, const Cases& cases) {
    for (const auto& c : cases) {
      EXPECT_THAT([&] { read(name, c.first); }, fails_with(name + ", " + c.second));
    }
  }
  void expect_records(const Cases& cases) {
    for (const auto& [line, record] : cases)
      EXPECT_THAT(read("a.jsonl", line), ElementsAre("1 " + record)) << line;
  }

  RecordParser parser;
};

TEST_F(Records, TheFieldsDecideTheKind) {
  EXPECT_THAT(read("a.jsonl", R"({"Text": "a}\"\\", "id": [1, {}], "messages": null}
      {"prompt": "a", "completion": "b"}

      {"instruction": "a", "input": null, "output": "c", "text": "all of it"}
      {"prompt": "a", "messages": [{"role": "User", "content": "a", "tool_calls": []}]}
      {"prompt": [{"role": "user", "content": "a"}],
       "completion": [{"role": "assistant", "content": "b"}]})"),
              ElementsAre("1 text a}\"\\", "2 pair a|b", "4 task a||c", "5 chat|user=a",
                          "6 chat|-user=a|assistant=b"));
}

TEST_F(Records, AFieldThatChangesTheMeaningIsHonoured) {
  const std::string pair = R"({"prompt": "a", "completion": "b", )";
  const std::string chat =
      R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b")";
  expect_records(
      {{pair + R"("label": false})", "unwanted"},
       {pair + R"("Label": "FALSE"})", "unwanted"},
       {pair + R"("label": true, "weight": 1.0})", "pair a|b"},
       {R"({"text": "a", "weight": 0})", "unwanted"},
       {chat + R"(}], "label": false})", "unwanted"},
       {chat + R"(, "weight": 0}]})", "chat|user=a|-assistant=b"},
       {chat + R"(, "train": false}], "system": "c"})", "chat|system=c|user=a|-assistant=b"},
       {chat + R"(, "thinking": "c", "name": null}]})",
        R"(chat|user=a|assistant=b{"thinking":"c"})"},
       {chat + R"(}], "chat_template_kwargs": {"c": false}})",
        R"(chat{"c":false}|user=a|assistant=b)"},
       {R"({"prompt": "a", "completion": null, "text": "c"})", "pair a|"},
       {R"({"instruction": "a", "output": null, "text": "c"})", "task a||"},
       {R"({"prompt": null, "completion": null, "text": "c"})", "text c"},
       {R"({"prompt": "2+2=", "completion": 4})", "pair 2+2=|4"},
       {R"({"prompt": "Given c: a", "completion": "b", "context": "c"})", "pair Given c: a|b"}});
  EXPECT_THAT(read("a.csv", "prompt,completion,label\na,b,False\nc,d,TRUE\ne,f,\n"),
              ElementsAre("2 unwanted", "3 pair c|d", "4 pair e|f"));
}

TEST_F(Records, AFieldThatCannotBeHonouredIsRefused) {
  const std::string pair = R"({"prompt": "a", "completion": "b", )";
  const std::string asked = R"({"messages": [{"role": "user", "content": "a")";
  const std::string in_message = "line 1: message 1 of 'messages': ";
  expect_refusals(
      "a.jsonl",
      {{pair + R"("label": 0})", "line 1: 'label' is 0, and must be true or false"},
       {pair + R"("weight": 0.5})", "line 1: 'weight' is 0.5, and must be 0 or 1"},
       {pair + R"("system": "c"})", "line 1: 'system' is not supported"},
       {pair + R"("reasoning": "c"})", "line 1: 'reasoning' is not supported"},
       {R"({"instruction": "a", "images": ["c"], "output": "b"})", "line 1: 'images' is not"},
       {R"({"prompt": "[{'role': 'user'}]", "completion": "b"})", "line 1: 'prompt' is a list of"},
       {asked + R"(}], "response": "b"})",
        "line 1: the chat ends with no reply, beside 'response'"},
       {asked + R"(}], "chat_template_kwargs": {"tools": [1]}})", "line 1: 'tools' in"},
       {R"({"system": "a", "messages": [{"role": "system", "content": "b"}]})",
        "line 1: 'system' differs"},
       {asked + R"(, "weight": 2}]})", in_message + "its 'weight' is 2"},
       {asked + R"(, "train": true}]})", in_message + "its 'train' asks to learn it"},
       {asked + R"(, "function_call": {"name": "f"}}]})", in_message + "it calls tools"}});
}

TEST_F(Records, TextBesideATargetWaitsForTheColumnsToBeNamed) {
  for (const std::string name : {"label", "summary", "answer", "target", "gold_label"}) {
    const std::string table = "url,text," + name + "\nu,a,0\n";
    parser = RecordParser();
    EXPECT_THAT([&] { read("a.csv", table); },
                fails_with("give data.prompt=text data.completion=" + name));
    parser = RecordParser({.prompt = "Text", .completion = name});
    EXPECT_THAT(read("a.csv", table), ElementsAre("2 pair a|0"));
    parser = RecordParser({.text = "text"});
    EXPECT_THAT(read("a.csv", table), ElementsAre("2 text a"));
    EXPECT_THAT(parser.ignored(), testing::UnorderedElementsAre(name, "url"));
  }
  parser = RecordParser();
  EXPECT_THAT(read("a.csv", "id,text,answer_id\n1,a,2\n"), ElementsAre("2 text a"));
}

TEST_F(Records, NamedColumnsDecideTheKind) {
  parser = RecordParser({.messages = "turns"});
  EXPECT_THAT(
      read("a.csv", "text,turns\nb,\"[{\"\"role\"\":\"\"user\"\",\"\"content\"\":\"\"a\"\"}]\""),
      ElementsAre("2 chat|user=a"));
  expect_refusals("a.jsonl", {{R"({"text": "a"})", "line 1: data.messages is 'turns', but"}});
  EXPECT_THAT([] { RecordParser({.prompt = "a", .text = "b"}); }, fails_with("only one of"));
}

TEST_F(Records, NamingColumnsDropsNoPartOfTheExample) {
  const std::string pair = R"({"q": "a or b?", "r": "b", )";
  parser = RecordParser({.prompt = "q", .completion = "r"});
  expect_records({{pair + R"("label": "sport", "choices": ["a", "b"]})", "pair a or b?|b"},
                  {pair + R"("label": false})", "unwanted"}});
  expect_refusals("a.jsonl", {{pair + R"("context": "c"})", "line 1: 'context' is not"},
                              {pair + R"("instruction": "c"})", "line 1: 'instruction' is not"},
                              {pair + R"("choices": ["a", "c"]})", "line 1: 'choices' is not"},
                              {pair + R"("label": 0})", "line 1: 'label' is 0, and must"},
                              {pair + R"("label": "Bad"})", R"(line 1: 'label' is "Bad", and)"}});
  parser = RecordParser({.prompt = "prompt", .completion = "completion"});
  expect_records({{R"({"prompt": "a", "completion": "b", "context": "c"})", "pair a|b"}});
}

TEST_F(Records, TheFirstRulesReadOnlyTheTexts) {
  parser = RecordParser({}, Rules::first);
  expect_records(
      {{R"({"prompt": "a", "completion": "b", "label": false})", "pair a|b"},
       {R"({"prompt": "a", "completion": null, "text": "c", "label": 1})", "text c"},
       {R"({"system": "a", "messages": [{"role": "assistant", "content": "b", "weight": 0}]})",
        "chat|assistant=b"}});
}

TEST(Misnamed, RecordsAreNotTakenForProse) {
  for (const char* start :
       {"prompt\tcompletion\nWhat?\t\"a\nb\"\n", "ham\tSee you.\nspam\tWin!",
        "q,a\nWhy?,\"b, c\"\n", "Export\n\nq;a\n1;2\n3;4\n", "{\"a\": 1}\n{\"a\": 2}\nbroken",
        "```json\n[{\"a\": 1}]\n```", "[\n {\"text\": \"cut sho"}) {
    EXPECT_THAT([&] { refuse_misnamed_records("a.txt", start); },
                fails_with("named as plain text"));
    EXPECT_NO_THROW(refuse_misnamed_records("a.text.gz", start));
  }
  for (const char* start : {"", "\tOne day.\n\tThe next.\n", "Well, he said.\nNo, she said.\n",
                            "yes, no\nyes, no\n", "{\"a\": 1} is an object.\n", "[1] A note.\n"})
    EXPECT_NO_THROW(refuse_misnamed_records("a.txt", start)) << start;
}

TEST(Splits, AreToldByName) {
  const auto sort = [](std::initializer_list<std::string> names) {
    std::vector<DataFile> files;
    for (const std::string& name : names)
      files.push_back(
          {"test/" + name, name.ends_with("txt") ? DataFormat::plain_text : DataFormat::json});
    const Splits found = find_splits("test", files);
    return fmt::format("{} {} {}", found.train.size(), found.valid.size(), found.test.size());
  };
  EXPECT_EQ(sort({"test.jsonl", "train.jsonl", "valid.jsonl"}), "1 1 1");
  EXPECT_EQ(sort({"a_Train-0.json", "a_Train-1.json", "dev/a.json"}), "2 1 0");
  EXPECT_EQ(sort({"data.jsonl", "test.jsonl"}), "1 0 1");
  EXPECT_EQ(sort({"devset.json", "held_out.json", "holdout.json", "trainset.json"}), "1 1 2");
  EXPECT_EQ(sort({"wiki.train.txt", "wiki.valid.txt"}), "1 1 0");
  EXPECT_EQ(sort({"a.txt", "night train.txt", "the test of time.txt", "val.txt"}), "3 1 0");
  EXPECT_EQ(sort({"contest.jsonl", "interval.jsonl"}), "2 0 0");
  EXPECT_EQ(sort({"test-1.jsonl", "test-2.jsonl"}), "2 0 0");
  EXPECT_THAT([&] { sort({"all.jsonl", "test.jsonl", "train.jsonl"}); },
              fails_with("test/all.jsonl, whose name says neither"));
}

TEST_F(Records, EveryWayOfSavingReadsAlike) {
  const Cases files = {
      {"a.JSONL", R"(
{"prompt": "a,;\t", "completion": "\"b\""}

{"prompt": "", "completion": "c\nd"}
)"},
      {"a.json", R"([
{"prompt": "a,;\t", "completion": "\"b\""}
,
{"prompt": "", "completion": "c\nd"}]
)"},
      {"a.csv", "prompt,completion\n\"a,;\t\",\"\"\"b\"\"\"\n,\n,\"c\nd\"\n"},
      {"b.csv", ";\"Prompt\"; COMPLETION ;\n0;\"a,;\t\";\"\"\"b\"\"\";\n\n1;;\"c\nd\"\n\n"},
      {"a.tsv", "completion\tprompt\n\"\"\"b\"\"\"\t\"a,;\t\"\n \n\"c\nd\"\t\n"}};
  const auto expected = ElementsAre("2 pair a,;\t|\"b\"", "4 pair |c\nd");
  for (const auto& [name, text] : files) {
    for (const std::string& bytes : {text, "\xEF\xBB\xBF" + text, with_crlf(text),
                                     as_utf16(with_crlf(text)), text.substr(0, text.size() - 1)}) {
      EXPECT_THAT(read(name, bytes), expected) << name;
      // Archives may be joined end to end.
      const std::string archive = gzipped(bytes.substr(0, 9)) + gzipped(bytes.substr(9));
      EXPECT_THAT(read(name + ".gz", archive), expected) << name;
    }
  }
}

TEST_F(Records, JsonLinesMayBeSpelledOut) {
  EXPECT_THAT(read("a.jsonlines", R"({"text": "a"})"), ElementsAre("1 text a"));
}

TEST_F(Records, TablesComeInOtherShapes) {
  EXPECT_THAT(read("a.csv", "text\na, b; 5\" c\n"), ElementsAre("2 text a, b; 5\" c"));
  EXPECT_THAT(read("a.csv", "id, text\n1, \"a, b\"\n"), ElementsAre("2 text a, b"));
  EXPECT_THAT(read("a.csv", "id,text\n1, a\n"), ElementsAre("2 text  a"));
  EXPECT_THAT(read("a.csv", "sep=;\nid;text\n1;a,b\n"), ElementsAre("3 text a,b"));
  EXPECT_THAT(read("a.csv", R"(messages
"[{""role"": ""user"", ""content"": ""a""}]")"),
              ElementsAre("2 chat|user=a"));
}

TEST_F(Records, ATitleAboveTheHeaderIsSkippedOrNamed) {
  const std::string table = "prompt;completion;id\na;b;1\n";
  EXPECT_THAT(read("a.csv", "Export, May\n;;\nby me;;\n" + table), ElementsAre("5 pair a|b"));
  // These could be data, or a header of other columns.
  for (const char* text : {"Export\n\ntext\na\n", "q,r\n\ntext,a\n"}) {
    EXPECT_THAT([&] { read("a.csv", text); },
                fails_with("If the header is on line 3, delete the title above it"));
  }
  EXPECT_THAT([&] { read("a.csv", "Export\nq,r\n"); }, fails_with("If this line is a title"));
}

// Arrow is handed 4096 bytes at first, so each delimiter and quote here falls on that edge in turn.
TEST_F(Records, ARowMayCrossAnyEdgeOfTheTextThatArrowSees) {
  for (const std::string delimiter : {",", ", "}) {
    for (std::size_t size = 4070; size < 4100; ++size) {
      const std::string prompt(size, 'a');
      const std::string table =
          fmt::format("prompt{0}completion{0}id\n\"{1}\"{0}\"\"\"b,\n\"\"c,\"{0}\nd{0} e{0}1",
                      delimiter, prompt);
      EXPECT_THAT(read("a.csv", table),
                  ElementsAre("2 pair " + prompt + "|\"b,\n\"c,", "4 pair d| e"));
    }
  }
}

TEST_F(Records, BadJsonIsLocated) {
  const std::string good = "{\"text\": \"a\"}\n";
  expect_refusals(
      "a.jsonl",
      {{good + "{\"text\": \"a}\n" + good, "line 2: the record is not valid JSON: syntax"},
       {good + "{\"text\": \"a\"\n" + good, "line 2: the record is not valid JSON at line 3"},
       {good + "{\"text", "line 2: the record is not valid JSON"},
       {R"({"text": "\ud800"})", "line 1: the record is not valid JSON"},
       {R"({"a": 1e999})", "line 1: the record holds a number that is too large"},
       {good + "\n\"a\"", "line 3: a record must be a JSON object"},
       {"[" + good + good, "line 2: expected ',' or ']'"},
       {"[" + good, "line 2: the file ends before its array does"},
       {R"([{"text": "a"}, {"text": []}])",
        "line 1: 'text' must be a string, not a JSON array; join its parts into one (at record 2 "
        "of the array)"},
       {"[]\n[]", "line 2: the file goes on after its array"}});
}

TEST_F(Records, BadFieldsAreLocated) {
  expect_refusals(
      "a.jsonl",
      {{R"({"question": "a"})", "line 1: the fields must be 'text', or"},
       {R"({"text": 1.50})", "line 1: 'text' must be a string, not a JSON number"},
       {R"({"text": "a", "TEXT": "b"})", "line 1: 'text' is given twice"},
       {R"({"completion": "a"})", "line 1: 'prompt' is missing"},
       {R"({"instruction": "a", "output": "b", "history": "c"})", "line 1: 'history' is not"},
       {R"({"messages": "a"})", "line 1: 'messages' must be a list"},
       {R"({"messages": [], "tools": [1]})", "line 1: 'tools' holds a JSON number"},
       {R"({"messages": [1]})", "line 1: message 1 of 'messages': it must be an object"},
       {R"({"messages": [{"role": "bot"}]})", "line 1: message 1 of 'messages': its role is"},
       {R"({"messages": [{"role": "user"}]})", "line 1: message 1 of 'messages': 'content' is"}});
}

TEST_F(Records, BadTablesAreLocated) {
  expect_refusals(
      "a.csv",
      {{"\nq,a\n1,2\n", "line 2: the header must name the columns"},
       {"text,Text\n", "line 1: two columns are named 'text'"},
       {"id,text\n1,\"a\nb\"\n2,c,d\n", "line 4: the header has 2 fields and this record 3"},
       {"id,text\n1\n", "line 2: the header has 2 fields and this record 1"},
       {"id,text\n1,\"a\n2,b\n", "line 2: a quote is never closed"},
       {"id,text\n1,\"a\" b\n", "line 2: a field goes on after its closing quote"},
       {"messages\nhello\n", "line 2: the record is not valid JSON"}});
}

TEST_F(Records, LimitsAreEnforced) {
  const auto nested = [](int depth) {
    return R"({"text": "a", "b": )" + std::string(depth - 1, '[') + std::string(depth - 1, ']') +
           "}";
  };
  EXPECT_THAT(read("a.jsonl", nested(64)), ElementsAre("1 text a"));
  const std::string vast(kMaxRecordBytes + 1, 'a');
  expect_refusals("a.jsonl", {{nested(65), "line 1: the record nests more than 64 levels"},
                              {nested(100'000), "line 1: the record nests more than 64 levels"},
                              {"\n{\"text\": \"" + vast, "line 2: the record is longer than 16"}});
  expect_refusals("a.csv", {{"text\n" + vast, "line 2: the record is longer than 16 MiB"},
                            {std::string(20'000, ','), "line 1: the record has more than 16384"}});
}

TEST_F(Records, DamagedFilesAreNamed) {
  std::string archive = gzipped("text\na\n");
  EXPECT_THAT([&] { read("a.csv.gz", archive.substr(0, archive.size() - 1)); },
              fails_with("a.csv.gz is a gzip archive that is cut short"));
  archive[archive.size() - 5] ^= 1;
  EXPECT_THAT([&] { read("a.csv.gz", archive); }, fails_with("that is damaged"));
  EXPECT_THAT([&] { read("a.csv", "text" + std::string(99'999, '\n') + "caf\xE9\n"); },
              fails_with("a.csv is not UTF-8: line 100000"));
  EXPECT_THAT([&] { read("a.parquet", ""); }, fails_with("a.parquet: it is damaged"));
  EXPECT_THAT([&] { read("a.xlsx", ""); }, fails_with("save the sheet as \"CSV UTF-8\""));
}

TEST_F(Records, AFolderIsItsVisibleFilesInOrder) {
  for (const char* name : {".DS_Store", ".git/config"}) put(name, "");
  EXPECT_THAT([&] { list_data_files(folder); }, fails_with("holds no data files"));
  const auto is = [&](const char* name) { return Field(&DataFile::path, put(name, "")); };
  const auto expected = ElementsAre(is("a.csv"), is("b/a.json"), is("c.jsonl.gz"));
  EXPECT_THAT(list_data_files(folder), expected);
  put("README.md", "");
  EXPECT_THAT([&] { list_data_files(folder); }, fails_with("README.md) and records"));
  fs::create_directory_symlink(folder, folder / "again");
  EXPECT_THAT([&] { list_data_files(folder); }, fails_with("again is a link to a folder"));
  EXPECT_THAT([&] { list_data_files(folder / "none"); }, fails_with("none: No such file"));
}

}  // namespace
}  // namespace gradatim::data
