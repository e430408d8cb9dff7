// Downloads are tested against a server in tests/python/test_hub.py.
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "hub/repository.h"
#include "hub/text_file.h"
#include "hub/weights.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace gradatim::hub {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::ElementsAre;

using TextFile = ScratchTest;

TEST_F(TextFile, MarksAndLineEndsChangeNothing) {
  for (const char* bytes : {"é\n\nb\n", "\xEF\xBB\xBFé\r\n\r\nb\r\n", "é\r\rb\r", "é\r\r\nb\n"}) {
    EXPECT_EQ(read_text(put("f", bytes)), "é\n\nb\n");
  }
  EXPECT_EQ(read_text(put("f", "")), "");
  EXPECT_EQ(read_json(put("f", "\xEF\xBB\xBF{\r\n\"a\": 1\r\n}\r\n")).at("a"), 1);
}

TEST_F(TextFile, Utf16IsRead) {
  EXPECT_EQ(read_json(put("f", "\xFF\xFE{\0\"\0a\0\"\0:\0\x31\0}\0"s)).at("a"), 1);
}

TEST_F(TextFile, TextThatStartsLikeUtf7IsUtf8) {
  EXPECT_EQ(read_text(put("f", "+/v8-a+b é")), "+/v8-a+b é");
}

TEST_F(TextFile, OnlyTheFirstMarkIsDropped) {
  EXPECT_EQ(read_text(put("f", "\uFEFF\uFEFFx\uFEFF")), "\uFEFFx\uFEFF");
}

TEST_F(TextFile, LongTextKeepsItsSurrogatePairs) {
  for (std::string text : {"", "a"}) {
    for (int i = 0; i < 10'000; ++i) text += "🙂";
    EXPECT_EQ(read_text(put("f", text)), text);
  }
}

TEST(Converter, BlocksMayEndAnywhere) {
  constexpr std::size_t kLongestMark = 4;
  for (const std::string& bytes :
       {"\xEF\xBB\xBFé\r\n🙂雪\r\n"s, "\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\x42\xDE\xEA\x96\r\0\n\0"s,
        "\xFE\xFF\0\xE9\0\r\0\n\xD8\x3D\xDE\x42\x96\xEA\0\r\0\n"s,
        "\xFF\xFE\0\0\xE9\0\0\0\n\0\0\0\x42\xF6\x01\0\xEA\x96\0\0\r\0\0\0"s}) {
    for (std::size_t size = 1; size <= bytes.size(); ++size) {
      Converter converter("f");
      std::string text = converter.convert(bytes.substr(0, kLongestMark), /*is_last=*/false);
      for (std::size_t at = kLongestMark; at < bytes.size(); at += size) {
        text += converter.convert(bytes.substr(at, size), /*is_last=*/false);
      }
      EXPECT_EQ(text + converter.convert("", /*is_last=*/true), "é\n🙂雪\n") << size;
    }
  }
}

TEST_F(TextFile, StrayBytesAreLocated) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\xFF\xFE\n\0i"s, "f is not UTF-16LE: line 2 has the stray byte 0x69"},
      {"\xFF\xFE\x3D\xD8i\0"s, "is not UTF-16LE: line 1"},
      {"\xFE\xFF\xDE\x42\0h\0i"s, "is not UTF-16BE: line 1"},
      {"\x1F\x8B\x08", "is not UTF-8: line 1"},
      {"one\r\ncaf\xE9 noir", "line 2 has the stray byte 0xE9"},
      {"cut \xE2\x82", "stray byte 0xE2"},
      {"overlong \xC0\xAF", "stray byte 0xC0"},
      {"surrogate \xED\xA0\x80", "stray byte 0xED"}};
  for (const auto& [bytes, message] : cases) {
    const fs::path path = put("f", bytes);
    EXPECT_THAT([&] { read_text(path); }, fails_with(message));
  }
}

TEST_F(TextFile, BadJsonIsLocated) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{\n\"a\": 1,\n}", "not valid JSON: parse error at line 3, column 1"},
      {"", "not valid JSON"},
      {"{\"a\": 1e999}", "not valid JSON"},
      {"[1]", "holds a JSON array"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"{\"a\":" + std::string(10'000, '[') + std::string(10'000, ']') + "}", "levels deep"}};
  for (const auto& [bytes, message] : cases) {
    const fs::path path = put("f", bytes);
    EXPECT_THAT([&] { read_json(path); }, fails_with(message));
  }
}

// Offline, with a cache of its own.
class Model : public ScratchTest {
 protected:
  void SetUp() override {
    ScratchTest::SetUp();
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HOME", folder.c_str(), 1);
    setenv("HF_HUB_CACHE", folder.c_str(), 1);
  }

  // Saves tensors of one byte each: the first letter of the name.
  void save(const std::string& file, const std::vector<std::string>& names) const {
    std::vector<safetensors::TensorInfo> tensors;
    for (const std::string& name : names) tensors.push_back({name, DType::u8, {1}});
    safetensors::write(folder / file, tensors, [&](std::size_t index, std::span<std::byte> bytes) {
      bytes[0] = static_cast<std::byte>(names[index][0]);
    });
  }

  void index(const std::string& weight_map) const {
    put("model.safetensors.index.json", "{\"weight_map\":" + weight_map + "}");
  }

  std::optional<Weights> weights() const { return Weights::find(Repository(folder)); }
};

TEST_F(Model, AFolderHoldsItsFiles) {
  const fs::path config = put("config.json", "{}");
  const Repository repository(folder);
  EXPECT_EQ(repository.get("config.json"), config);
  EXPECT_EQ(repository.find("tokenizer.json"), std::nullopt);
  EXPECT_THAT([&] { repository.get("tokenizer.json"); }, fails_with("has no tokenizer.json"));
  EXPECT_THAT([&] { Repository{config}; }, fails_with("name the folder"));
}

TEST_F(Model, ANameIsAFolderOrAHubName) {
  for (const char* name : {"", "./none", "/no/such", "a/b/c", "a b", "a--b", "a/..", "a?b"}) {
    EXPECT_THAT([&] { Repository{name}; }, fails_with("neither a folder nor a hub name"));
  }
  EXPECT_THAT([] { Repository{"Some_one/model-0.5B"}; }, fails_with("HF_HUB_OFFLINE"));
}

TEST_F(Model, AnIncompleteCacheIsNotTakenForAFreshModel) {
  put("models--owner--model/refs/main", "abc");
  const fs::path config = put("models--owner--model/snapshots/abc/config.json", "{}");
  const Repository repository("owner/model");
  EXPECT_EQ(repository.get("config.json"), config);
  EXPECT_THAT([&] { repository.get("tokenizer.json"); }, fails_with("HF_HUB_OFFLINE"));
  EXPECT_THAT([&] { Weights::find(repository); }, fails_with("the cache has no weights"));
}

TEST_F(Model, WeightsComeFromOneFile) {
  save("model.safetensors", {"b", "a"});
  EXPECT_THAT(weights()->names(), ElementsAre("a", "b"));
  EXPECT_THAT(weights()->read("b"), ElementsAre(std::byte{'b'}));
  EXPECT_THAT([&] { weights()->info("c"); }, fails_with("model.safetensors has no tensor 'c'"));
}

TEST_F(Model, WeightsComeFromShards) {
  save("one", {"a", "c"});
  save("two", {"b"});
  index(R"({"a":"one","b":"two","c":"one"})");
  EXPECT_THAT(weights()->names(), ElementsAre("a", "b", "c"));
  for (const char* name : {"a", "b", "c"}) {
    EXPECT_THAT(weights()->read(name), ElementsAre(static_cast<std::byte>(*name)));
  }
}

TEST_F(Model, AnIndexMustMatchItsShards) {
  save("one", {"a"});
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"a":"one","b":"one"})", "puts tensor 'b' in one, which lacks it"},
      {R"({"a":"two"})", "has no two"},
      {R"({"a":"../one"})", "outside its folder"},
      {R"({"a":")" + (folder / "one").string() + "\"}", "outside its folder"},
      {R"({"a":1})", "no weight_map"},
      {"null", "no weight_map"}};
  for (const auto& [weight_map, message] : cases) {
    index(weight_map);
    EXPECT_THAT([&] { weights(); }, fails_with(message));
  }
}

TEST_F(Model, OnlyAFolderWithNoWeightsIsAFreshModel) {
  put("config.json", "{}");
  EXPECT_FALSE(weights());
  for (const char* file : {"pytorch_model.bin", "model-00001-of-00002.safetensors", "model.gguf",
                           "model.safetensors.part"}) {
    put(file, "");
    EXPECT_THAT([&] { weights(); }, fails_with("has "s + file));
    fs::remove(folder / file);
  }
  fs::create_symlink("gone", folder / "model.safetensors");
  EXPECT_THAT([&] { weights(); }, fails_with("No such file"));
}

}  // namespace
}  // namespace gradatim::hub
