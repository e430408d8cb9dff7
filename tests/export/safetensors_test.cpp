#include "export/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <random>

#include "base/files.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace gradatim::safetensors {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::Each;
using testing::ElementsAre;
using testing::Pair;

std::string file_of(const std::string& header, const std::string& data) {
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{header.size()});
  return std::string(length.data(), length.size()) + header + data;
}

std::string text_of(const std::vector<std::byte>& bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += static_cast<char>(byte);
  return text;
}

void fill_with_index(std::size_t index, std::span<std::byte> bytes) {
  std::ranges::fill(bytes, static_cast<std::byte>(index));
}

const std::string kTwoTensors =
    file_of(R"({"__metadata__":{"by":"me"},"b":{"dtype":"F16","shape":[2],"data_offsets":[3,7]},)"
            R"("a":{"dtype":"U8","shape":[1,3],"data_offsets":[0,3]}})",
            "abcdefg");

using Safetensors = ScratchTest;

TEST_F(Safetensors, ReadsMisalignedTensorsInAnyOrder) {
  const Reader reader(put("f", kTwoTensors));
  EXPECT_THAT(reader.names(), ElementsAre("a", "b"));
  EXPECT_THAT(reader.metadata(), ElementsAre(Pair("by", "me")));
  EXPECT_EQ(reader.info("b").dtype, DType::f16);
  EXPECT_EQ(reader.info("a").shape, (Shape{1, 3}));
  EXPECT_EQ(text_of(reader.read("b")), "defg");
  EXPECT_EQ(text_of(reader.read("a")), "abc");
  EXPECT_THAT([&] { reader.read("c"); }, fails_with("has no tensor 'c'"));
}

TEST_F(Safetensors, WritesAPaddedHeaderAndWiderElementsFirst) {
  write(folder / "f", {{"a", DType::u8, {1}}, {"b", DType::i32, {}}}, fill_with_index);
  EXPECT_EQ(read_file(folder / "f"),
            file_of(R"({"__metadata__":{"format":"pt"},)"
                    R"("a":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},)"
                    R"("b":{"data_offsets":[0,4],"dtype":"I32","shape":[]}})",
                    "\1\1\1\1\0"s));
  write(folder / "f", {}, fill_with_index, {{"k", "v"}});
  EXPECT_EQ(read_file(folder / "f"), file_of(R"({"__metadata__":{"format":"pt","k":"v"}})", ""));
  write(folder / "f", {}, fill_with_index, {{"k", "vv"}});
  EXPECT_EQ(read_file(folder / "f"),
            file_of(R"({"__metadata__":{"format":"pt","k":"vv"}}       )", ""));
}

TEST_F(Safetensors, RoundTripsEveryDType) {
  const std::vector<TensorInfo> tensors = {
      {"mask", DType::boolean, {3}}, {"bytes", DType::u8, {5}},   {"scalar", DType::i32, {}},
      {"empty", DType::i64, {0, 4}}, {"half", DType::f16, {3}},   {"\"é\n", DType::bf16, {1, 7}},
      {"float", DType::f32, {2, 3}}, {"double", DType::f64, {2}}, {"", DType::f32, {0}}};
  write(folder / "f", tensors, fill_with_index);
  const Reader reader(folder / "f");
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    EXPECT_EQ(reader.info(tensors[i].name).dtype, tensors[i].dtype);
    EXPECT_EQ(reader.info(tensors[i].name).shape, tensors[i].shape);
    EXPECT_EQ(text_of(reader.read(tensors[i].name)), std::string(tensors[i].size_in_bytes(), i));
  }
}

TEST_F(Safetensors, AnUnknownDTypeFailsOnlyWhenAskedFor) {
  const Reader reader(
      put("f", file_of(R"({"__metadata__":null,)"
                       R"("q":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]},)"
                       R"("m":{"dtype":"BOOL","shape":[2],"data_offsets":[2,4]}})",
                       "xy\0\xFF"s)));
  EXPECT_EQ(text_of(reader.read("m")), "\0\1"s);
  EXPECT_THAT([&] { reader.read("q"); }, fails_with("unsupported dtype F8_E4M3"));
}

TEST_F(Safetensors, NamesWhatIsWrongWithAFile) {
  const auto one = [](const std::string& fields) {
    return file_of("{\"t\":" + fields + "}", "ab");
  };
  const auto shaped = [&](const std::string& shape, const std::string& offsets = "[0,2]") {
    return one(R"({"dtype":"U8","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}");
  };
  const std::string entry = R"({"dtype":"U8","shape":[2],"data_offsets":[0,2]})";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"PK\3\4 and so on", "PyTorch checkpoint"},
      {"<!DOCTYPE html>", "web page"},
      {"any other text", "not a safetensors file"},
      {file_of("[]", ""), "no JSON object"},
      {file_of("{\"t\":", ""), "not valid JSON"},
      {file_of("{\"\xFF\":{}}", ""), "not valid JSON"},
      {file_of(R"({"__metadata__":{"k":1}})", ""), "other than strings"},
      {one("[]"), "'t' is not a JSON object"},
      {one("7"), "'t' is not a JSON object"},
      {one(R"({"shape":[2],"data_offsets":[0,2]})"), "'t' has no dtype"},
      {one(entry + ",\"t\":" + entry), "lists 't' twice"},
      {one(entry + ",\"u\":" + entry), "'t' and 'u' overlap"},
      {shaped("[-2]"), "shape of tensor 't'"},
      {shaped("[2.0]"), "shape of tensor 't'"},
      {shaped("[18446744073709551615]"), "shape of tensor 't'"},
      {shaped(std::string(10'000, '[') + std::string(10'000, ']')), "nests more than 16 deep"},
      {shaped("[4294967296,4294967296]"), "more than 2^48 elements"},
      {shaped("[3]"), "has 2 bytes, but u8[3] takes 3"},
      {shaped("[2]", "[2,0]"), "not a start and an end"},
      {shaped("[2]", "[0]"), "not a start and an end"},
      {shaped("[1]", "[1,2]"), "gap before tensor 't'"},
      {shaped("[1]", "[0,1]"), "1 bytes follow"},
      {shaped("[1099511627776]", "[0,1099511627776]"), "truncated"}};
  for (const auto& [bytes, message] : cases) {
    const fs::path path = put("f", bytes);
    EXPECT_THAT([&] { Reader{path}; }, fails_with(message));
    EXPECT_THAT([&] { Reader{path}; }, fails_with(path.string()));
  }
  EXPECT_THAT([&] { Reader{folder / "none"}; }, fails_with("No such file"));
  EXPECT_THAT([&] { Reader{folder}; }, fails_with("Is a directory"));
}

TEST_F(Safetensors, EveryTruncationIsReported) {
  for (std::size_t size = 0; size < kTwoTensors.size(); ++size) {
    EXPECT_THAT([&] { Reader{put("f", kTwoTensors.substr(0, size))}; }, fails_with("truncated"));
  }
}

TEST_F(Safetensors, ADamagedFileIsRefusedOrReadInFull) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::string bytes = kTwoTensors;
    bytes[random() % bytes.size()] = bytes[random() % bytes.size()];
    try {
      const Reader reader(put("f", bytes));
      std::size_t total = 0;
      for (const std::string& name : reader.names()) total += reader.read(name).size();
      EXPECT_EQ(total, 7);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr(folder.string()));
    }
  }
}

TEST_F(Safetensors, AFileThatShrinksWhileOpenIsAnError) {
  write(folder / "f", {{"t", DType::f32, {100'000}}}, fill_with_index);
  const Reader reader(folder / "f");
  fs::resize_file(folder / "f", 1000);
  EXPECT_THAT([&] { reader.read("t"); }, fails_with("changed since it was opened"));
}

TEST_F(Safetensors, AFailedWriteLeavesTheOldFile) {
  const fs::path path = put("f", "old");
  const TensorInfo tensor = {"t", DType::f32, {2}};
  const auto broken = [](std::size_t, std::span<std::byte>) { throw Error("no data"); };
  EXPECT_THAT([&] { write(path, {tensor}, broken); }, fails_with("no data"));
  EXPECT_THAT([&] { write(path, {tensor, tensor}, broken); }, fails_with("'t' is used twice"));
  EXPECT_THAT([&] { write(path, {{"\xFF"}}, broken); }, fails_with("must be UTF-8"));
  EXPECT_EQ(read_file(path), "old");
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(folder), {}), Each(path));
}

}  // namespace
}  // namespace gradatim::safetensors
