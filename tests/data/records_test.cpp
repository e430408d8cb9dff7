#include <fmt/format.h>
#include <zlib.h>

#include "base/files.h"
#include "data/data_files.h"
#include "data/errors.h"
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
std::string spell(const Chat& r) {
  std::string text = fmt::format("chat {}", r.prompt_size);
  for (const auto& [role, content] : r.messages) text += "|" + role + "=" + content;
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
  std::vector<std::string> read(const std::string& name, std::string_view bytes) const {
    std::vector<std::string> records;
    read_records(list_data_files(put(name, bytes)).at(0), [&](const Record& record, auto line) {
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
  void expect_refusals(const std::string& name, const Cases& cases) const {
    for (const auto& c : cases) {
      EXPECT_THAT([&] { read(name, c.first); }, fails_with(name + ", " + c.second));
    }
  }
};

TEST_F(Records, TheFieldsDecideTheKind) {
  EXPECT_THAT(read("a.jsonl", R"({"Text": "a}\"\\", "id": [1, {}], "messages": null}
      {"prompt": "a", "completion": "b"}

      {"instruction": "a", "input": null, "output": "c", "text": "all of it"}
      {"prompt": "a", "messages": [{"role": "User", "content": "a", "tool_calls": []}]}
      {"prompt": [{"role": "user", "content": "a"}],
       "completion": [{"role": "assistant", "content": "b"}]})"),
              ElementsAre("1 text a}\"\\", "2 pair a|b", "4 task a||c", "5 chat 0|user=a",
                          "6 chat 1|user=a|assistant=b"));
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

TEST_F(Records, TablesComeInOtherShapes) {
  EXPECT_THAT(read("a.csv", "text\na, b; 5\" c\n"), ElementsAre("2 text a, b; 5\" c"));
  EXPECT_THAT(read("a.csv", "id, text\n1, \"a, b\"\n"), ElementsAre("2 text a, b"));
  EXPECT_THAT(read("a.csv", "id,text\n1, a\n"), ElementsAre("2 text  a"));
  EXPECT_THAT(read("a.csv", "sep=;\nid;text\n1;a,b\n"), ElementsAre("3 text a,b"));
  EXPECT_THAT(read("a.csv", R"(messages
"[{""role"": ""user"", ""content"": ""a""}]")"),
              ElementsAre("2 chat 0|user=a"));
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
       {R"([{"text": "a"}, {"text": 1}])",
        "line 1: 'text' must be a string, not a JSON number (at record 2 of the array)"},
       {"[]\n[]", "line 2: the file goes on after its array"}});
}

TEST_F(Records, BadFieldsAreLocated) {
  expect_refusals(
      "a.jsonl",
      {{R"({"question": "a"})", "line 1: the fields must be 'text', or"},
       {R"({"text": 1})", "line 1: 'text' must be a string, not a JSON number"},
       {R"({"text": "a", "TEXT": "b"})", "line 1: 'text' is given twice"},
       {R"({"completion": "a"})", "line 1: 'prompt' is missing"},
       {R"({"instruction": "a", "output": "b", "system": "c"})", "line 1: 'system' is not"},
       {R"({"messages": "a"})", "line 1: 'messages' must be a list"},
       {R"({"messages": [], "tools": [{}]})", "line 1: 'tools' is not supported"},
       {R"({"messages": [1]})", "line 1: message 1 of 'messages': it must be an object"},
       {R"({"messages": [{"role": "gpt"}]})", "line 1: message 1 of 'messages': its role is"},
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
  EXPECT_THAT([&] { read("a.parquet", ""); }, fails_with(".parquet files are not supported"));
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
