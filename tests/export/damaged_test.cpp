// Files that are damaged, or made to mislead, are refused with the cause.
#include <gradatim/grouped_matmul.h>
#include <gradatim/linalg.h>
#include <gradatim/sorting.h>
#include <gradatim/spatial.h>

#include <map>

#include "base/files.h"
#include "export/archive.h"
#include "export/fixture.h"

namespace gradatim {
namespace {

class Damaged : public StepFileTest {
 protected:
  void SetUp() override {
    StepFileTest::SetUp();
    Parameter w(ones({2}));
    start_with([&](const Tensor& x) { return Tensor(w = w * x * tensor({1.0F, 2.0F})); },
               ones({2}));
  }

  void start_with(auto function, auto... args) {
    through_file(function, args...);
    const archive::Reader zip(path);
    for (const char* name : {"manifest.json", "graphs/0.ir", "state.safetensors"})
      members[name] = zip.open(name).read_all();
  }

  ExportedStep load_members(const std::map<std::string, std::string>& texts) const {
    std::vector<archive::Member> list;
    for (const auto& member : texts) {
      list.push_back({member.first, std::ssize(member.second),
                      [&] { return std::as_bytes(std::span(member.second)); }});
    }
    archive::write(path, list);
    return load(path);
  }

  // Loads the file with the first `from` in one member replaced.
  auto with(const std::string& name, const std::string& from, const std::string& to) const {
    auto texts = members;
    texts[name].replace(texts[name].find(from), from.size(), to);
    return [this, texts] { return load_members(texts); };
  }

  // Loads the file with these ops before the graph's store.
  auto with_ops(const std::string& ops) const {
    return with("graphs/0.ir", "  store", ops + "\n  store");
  }

  std::map<std::string, std::string> members;
};

TEST_F(Damaged, ASortInAnOlderVersionOrPastItsAxis) {
  start_with([](const Tensor& x) { return topk(x, 2).values; }, ones({3}));
  EXPECT_THAT(with("manifest.json", R"("version": 3)", R"("version": 2)"),
              fails_with("ops of version 3"));
  EXPECT_THAT(with("graphs/0.ir", "size=2", "size=4"), fails_with("the extent of the axis"));
}

TEST_F(Damaged, AGroupedProductOfTheOtherForm) {
  start_with([](const Tensor& x,
                const Tensor& w) { return grad(sum(sin(grouped_matmul(x, w, arange(2) + 2))), w); },
             ones({3, 4}), ones({2, 4, 5}));
  EXPECT_NO_THROW(load_members(members));
  EXPECT_THAT(with("graphs/0.ir", "grouped_rows", "grouped_depth"), fails_with("its operands"));
  EXPECT_THAT(with("graphs/0.ir", "grouped_depth", "grouped_rows"), fails_with("its operands"));
}

TEST_F(Damaged, AScanInACompositeOfAnOlderVersion) {
  start_with([](const Tensor& a) { return linalg::solve_triangular(a, a); }, ones({65, 65}));
  EXPECT_THAT(with("manifest.json", R"("version": 3)", R"("version": 2)"),
              fails_with("ops of version 3"));
}

TEST_F(Damaged, ACompositeInsideOneOfFullPrecision) {
  EXPECT_THAT(with_ops(R"(  %outer = composite[full_precision=1, name="outer"]() {
    %inner = composite[name="contract_add"]() {
      %one = constant[dtype=f32, shape=[], value=1.0]
      yield %one
    }
    yield %inner
  })"),
              fails_with("may hold no composite"));
}

TEST_F(Damaged, AWindowOrDocumentsInAnOlderVersion) {
  const Tensor x = ones({1, 1, 3, 2});
  const auto start = [&](const AttentionOptions& options) {
    start_with([&](const Tensor& y) { return attention(y, y, y, options); }, x);
  };
  // This window hides nothing.
  start({.causal = true, .window = 3});
  EXPECT_THAT(members["manifest.json"], testing::HasSubstr(R"("version": 1)"));
  for (const AttentionOptions& options :
       {AttentionOptions{.documents = arange(3)}, {.causal = true, .window = 2}}) {
    start(options);
    EXPECT_THAT(with("manifest.json", R"("version": 3)", R"("version": 2)"),
                fails_with("ops of version 3"));
  }
  EXPECT_THAT(with("graphs/0.ir", "sliding_window=2", "sliding_window=-2"),
              fails_with("at least 1"));
  EXPECT_THAT(with("graphs/0.ir", "sliding_window=2", "packed=1"), fails_with("too few operands"));
}

TEST_F(Damaged, ByBeingNoStepFile) {
  const auto loading = [&](std::string_view bytes) {
    return [=, this] { load(put("other", bytes)); };
  };
  EXPECT_THAT([&] { load(folder / "missing"); }, fails_with("missing: No such file or directory"));
  EXPECT_THAT([&] { load(folder); }, fails_with("Is a directory"));
  EXPECT_THAT(loading(""), fails_with("it is empty"));
  EXPECT_THAT(loading("{}"), fails_with("not a step file"));
  EXPECT_THAT(loading("version https://git-lfs.github.com/spec/v1"), fails_with("git lfs pull"));
  for (const auto& [name, text] : members) {
    auto rest = members;
    rest.erase(name);
    EXPECT_THAT([&] { load_members(rest); }, fails_with("has no " + name));
  }
}

TEST_F(Damaged, ByTruncationAnywhere) {
  const std::string whole = read_file(path);
  for (std::size_t size = 2; size < whole.size(); size += 7) {
    EXPECT_THAT([&] { load(put("cut", whole.substr(0, size))); }, fails_with("truncated")) << size;
  }
}

TEST_F(Damaged, ByOneBitAnywhere) {
  const std::string whole = read_file(path);
  int refused = 0;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string bytes = whole;
    bytes[i] = static_cast<char>(bytes[i] ^ 1 << i % 8);
    try {
      // Some bits of an archive mean nothing.
      load(put("flipped", bytes)).save(folder / "again");
      EXPECT_EQ(read_file(folder / "again"), whole) << i;
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, whole.size() * 9 / 10);

  std::string bytes = whole;
  bytes[bytes.find("PK\1\2") - 1] ^= 1;
  EXPECT_THAT([&] { load(put("flipped", bytes)); },
              fails_with("state.safetensors is corrupt (CRC error)"));
}

TEST_F(Damaged, InTheManifest) {
  const auto edited = [&](const std::string& from, const std::string& to) {
    return with("manifest.json", from, to);
  };
  EXPECT_THAT(edited(R"("version": 1)", R"("version": 4, "graphs": 0)"),
              fails_with("of version 4, and Gradatim"));
  EXPECT_THAT(edited("gradatim-step", "other"), fails_with("not that of a step file"));
  EXPECT_THAT(edited("{", "{,"), fails_with("not valid JSON, at byte 2"));
  EXPECT_THAT(edited("{", "{\"x\":" + std::string(100'000, '[')),
              fails_with("nests more than 16 deep"));
  EXPECT_THAT(edited("\"f32\"", "\"f8\""), fails_with("state[0].dtype must be a dtype"));
  EXPECT_THAT(edited("\"shape\": [", "\"shape\": [-1,"),
              fails_with("state[0].shape[0] must be a whole number"));
  EXPECT_THAT(edited("\"shape\": [", "\"shape\": [4294967296,4294967296,"),
              fails_with("more than 2^48 elements"));
  EXPECT_THAT(edited(R"("name": "constant")", R"("name": "parameter")"),
              fails_with("state[1] repeats the name"));
  EXPECT_THAT(edited(R"("name": "parameter")", R"("name": "w")"),
              fails_with("names the parameter \"parameter\", but there is none"));
  EXPECT_THAT(edited("\"inputs\": [", R"("inputs": [{"kind": "parameter", "name": "parameter"},)"),
              fails_with("repeats the name"));
  EXPECT_NO_THROW(edited("{", R"({"note": "[[[[[[[[[[[[[[[[[[\"[[",)")());
}

TEST_F(Damaged, ByDisagreeingWithTheManifest) {
  EXPECT_THAT(with("manifest.json", "\"f32\"", "\"i32\""),
              fails_with("input \"parameter\" is f32[2], but the manifest says i32[2]"));
  EXPECT_THAT(with("manifest.json", "\"writes\": [", "\"writes\": [\"constant\","),
              fails_with("differ on what it writes"));
  EXPECT_THAT(with("graphs/0.ir", "graph(", "graph(%x: f32[], "),
              fails_with("has 4 inputs, but the manifest lists 3"));
  EXPECT_THAT(with("graphs/0.ir", "return ", "return %0, "), fails_with("has 2 results"));
  EXPECT_THAT(with_ops("store %1, %0"),
              fails_with("writes the user_input \"input\", which is not state"));
  EXPECT_THAT(with_ops("store %2, %0"), fails_with("writes the constant"));
  EXPECT_THAT(with("state.safetensors", "F32", "I32"),
              fails_with("is \"I32\" [2], but the manifest says f32[2]"));
  EXPECT_THAT(with("state.safetensors", "constant", "Constant"), fails_with("lacks \"constant\""));
  EXPECT_THAT(with("state.safetensors", "{\"format\":\"pt\"}", "{\"\":" + std::string(16, '[')),
              fails_with("nests more than 16 deep"));
}

TEST_F(Damaged, ByOpsThatCouldLeaveTheirBuffers) {
  EXPECT_THAT(with_ops("%a = slice[axis=0, start=1, size=2, step=1] %0"),
              fails_with("graphs/0.ir: line 6, column 6: slice"));
  EXPECT_THAT(with_ops("%a = fusion(%x = %0) { yield %x }"), fails_with("only the compiler"));
  EXPECT_THAT(with_ops(R"(%h = convert[dtype=bf16] %0; %a = contract[spec="k,k->"] %0, %h)"),
              fails_with("only the compiler"));
  EXPECT_THAT(with_ops(R"(%t = constant[dtype=bool, shape=[], value=1]; check[nan=1, text=""] %t)"),
              fails_with("only the compiler"));
  EXPECT_THAT(with_ops("%i = iota[shape=[9], axis=0]; %a = gather[axis=0, checked=1] %0, %i"),
              fails_with("only the compiler"));
  EXPECT_THAT(
      with_ops(
          R"(%a = composite[name="f"](%x = %0) { %y = call(%z = %x) { yield %z }; yield %y })"),
      fails_with("may hold no call"));
  EXPECT_THAT(with_ops(R"(%a = composite[name="attention"](%x = %0) { yield %x })"),
              fails_with("composite"));
  EXPECT_THAT(with_ops("%a = iota[shape=[4294967296,4294967296], axis=0]"),
              fails_with("more than 2^48 elements"));
  EXPECT_THAT(
      with_ops("%a = scan[length=4611686018427387904] carry(%c = %0) { %n = exp %c; yield %n }"),
      fails_with("2^56 bytes"));

  std::string many;
  std::string deep;
  for (int i = 0; i < 100; ++i) {
    many += "%m" + std::to_string(i) + " = iota[shape=[281474976710656], axis=0]\n";
    deep += "call() { ";
  }
  EXPECT_THAT(with_ops(R"(%x = constant[dtype=f32, shape=[1,1,256,256], value=0.0]
                          %a = composite[dilation=[1,1], groups=1, name="max_pool", padding=[0,0], stride=[1,1],
                                         window=[256,256]](%c = %x) { yield %c })"),
              fails_with("too short for its window"));
  EXPECT_THAT(with_ops(many), fails_with("2^56 bytes"));
  EXPECT_THAT(with_ops(deep), fails_with("nest at most 64 deep"));
}

// A tuned kernel takes its extents from such attributes, whatever the body does.
TEST_F(Damaged, ByACompositeThatMisstatesItsSettings) {
  start_with(
      [](const Tensor& x) {
        const Tensor y =
            avg_pool2d(max_pool2d(conv2d(x, ones({4, 2, 3, 3}), {}, {.groups = 2}), 2), 1);
        const Tensor z = interpolate(attention(y, y, y), 3,
                                     {.mode = Interpolation::cubic, .scale_factors = {1, 1.1}});
        return grad(linear_cross_entropy(z, ones({5, 3}), zeros({1, 4, 3}, DType::i64)), x);
      },
      ones({1, 4, 8, 8}));

  const std::string& text = members["graphs/0.ir"];
  const std::multimap<std::string, std::string> lies = {
      {"groups=2", "groups=4"},
      {"padding=[0,0]", "padding=[1,1]"},
      {"stride=[1,1]", "stride=[2]"},
      {"stride=[2,2]", "stride=[1,1]"},
      {"window=[2,2]", "window=[9,9]"},
      {"window=[3,3]", "window=[4,4]"},
      {"dilation=[1,1]", "dilation=[0,0]"},
      {"axis=3, name=\"resample", "axis=1, name=\"resample"},
      {"axis=3, name=\"resample", "axis=4, name=\"resample"},
      {"masked=0", "masked=1"},
      {"dropout=0.0", "dropout=0.5"},
      {"wanted=[1", "wanted=[0"},
      {"wanted=[1", "wanted=[1,1"},
      {"wanted=[1,0", "wanted=[1,1"},
      {"name=\"avg_pool\"", "name=\"convolution\""},
      {"name=\"attention\"", "name=\"linear_cross_entropy\""}};
  for (const auto& [truth, lie] : lies) {
    ASSERT_NE(text.find(truth), std::string::npos) << truth;
    for (auto at = text.find(truth); at != std::string::npos; at = text.find(truth, at + 1)) {
      auto texts = members;
      texts["graphs/0.ir"].replace(at, truth.size(), lie);
      EXPECT_THAT([&] { load_members(texts); }, fails_with("composite[")) << lie << " at " << at;
    }
  }
}

TEST_F(Damaged, NotByAScanThatStacksNoCarries) {
  start_with([](const Tensor& x) { return -x; }, scalar(1.0F));
  members["graphs/0.ir"] =
      "graph(%x: f32[]) { %y = scan[length=2] carry(%c = %x) { %n = mul %c, %c; yield %n }; return "
      "%y }";
  ExportedStep step = load_members(members);
  EXPECT_EQ(
      compile([&](const Tensor& x) { return grad(step(x)[0], x); })(scalar(2.0F)).item<float>(),
      32);
}

}  // namespace
}  // namespace gradatim
