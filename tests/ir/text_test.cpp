// The text form, and through it the shape rules and the verifier.
#include "ir/text.h"

#include <gmock/gmock.h>

#include <bit>
#include <random>

#include "ir/verify.h"

namespace gradatim::ir {
namespace {

using testing::HasSubstr;

constexpr std::string_view kPrinted = R"(graph(%0: f32[4,8], %1: f32[8]) {
  %2: f32[4,8] = constant[dtype=f32, shape=[4,8], value=0.5]
  %3: f32[4,8] = mul %0, %2 @("model.mlp", backward, "main.cpp", 12)
  %4: f32[1,8], %5: f32[4,8] = composite[eps=1e-06, name="pair"](%6 = %3) {
    %7: f32[1,8] = fusion(%8 = %6) {
      %9: f32[1,8] = reduce_sum[axes=[0]] %8
      yield %9
    }
    yield %7, %6
  } @("", update, "", 0)
  %10: f32[8] = reshape[shape=[8]] %4
  store %1, %10
  return %5, %0
}
)";

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string parse_error(std::string_view text) {
  return error_of([&] { parse(text); });
}

// A graph whose one op carries `attributes` and `origin`.
Graph carrying(Attributes attributes, Origin origin = {}) {
  attributes.set("name", "carrier");
  Graph graph;
  graph.add({OpKind::composite, {}, std::move(attributes), origin, make_body({})});
  return graph;
}

void expect_round_trip(const Graph& graph) {
  const Graph parsed = parse(print(graph));
  EXPECT_EQ(structural_hash(parsed), structural_hash(graph)) << print(graph);
  EXPECT_EQ(parsed.ops().back().origin, graph.ops().back().origin);
}

TEST(Text, PrintsWhatItParsed) { EXPECT_EQ(print(parse(kPrinted)), kPrinted); }

TEST(Text, IgnoresNamesLayoutAndComments) {
  const Graph graph = parse(
      "\xef\xbb\xbf// A comment.\r\n"
      "graph(%x: f32[2],\r\n %unused: bool[]) { %e = exp %x // Another.\r\n"
      "%y = fusion(%x = %e) { %n = neg %x; yield %n }; return %y }");
  EXPECT_EQ(print(graph), R"(graph(%0: f32[2], %1: bool[]) {
  %2: f32[2] = exp %0
  %3: f32[2] = fusion(%4 = %2) {
    %5: f32[2] = neg %4
    yield %5
  }
  return %3
}
)");
}

TEST(Text, OriginsAreOptionalAndNoPartOfTheHash) {
  const Graph graph = parse(kPrinted);
  const std::string bare = print(graph, {.origins = false});
  EXPECT_THAT(bare, testing::Not(HasSubstr("@")));
  EXPECT_EQ(structural_hash(parse(bare)), structural_hash(graph));
}

TEST(Text, RenumbersAnInputThatWasAddedLate) {
  Graph graph;
  graph.add({OpKind::iota, {}, {{"shape", Integers{2}}, {"axis", std::int64_t{0}}}});
  graph.set_outputs({graph.add_input({DType::u8, {}})});
  EXPECT_EQ(print(graph),
            "graph(%0: u8[]) {\n  %1: i64[2] = iota[axis=0, shape=[2]]\n  return %0\n}\n");
}

TEST(Text, KeepsEveryBitOfAReal) {
  using Limits = std::numeric_limits<double>;
  for (const double value : {0.0, 1.0, 0.1, 1e15, 1e16, 1e23, Limits::max(), Limits::denorm_min(),
                             Limits::infinity(), Limits::quiet_NaN(), Limits::signaling_NaN()}) {
    expect_round_trip(carrying({{"plus", value}, {"minus", -value}}));
  }
  std::mt19937_64 random(1);
  for (int i = 0; i < 1000; ++i) {
    expect_round_trip(carrying({{"real", std::bit_cast<double>(random())}}));
  }
}

TEST(Text, KeepsIntegersAndLists) {
  using Limits = std::numeric_limits<std::int64_t>;
  expect_round_trip(carrying({{"least", Limits::min()},
                              {"list", Integers{Limits::max(), -1}},
                              {"none", Integers{}},
                              {"type", DType::bf16}}));
}

TEST(Text, KeepsAnyStringAsText) {
  std::string text = "\") } // \\x41 \\";
  for (int byte = 0; byte < 256; ++byte) text += static_cast<char>(byte);
  const Origin origin{intern(text), intern(text), -1, Phase::recompute};
  expect_round_trip(carrying({{text, text}, {"", ""}}, origin));
}

TEST(Text, ErrorsGiveTheLineAndColumn) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"%y = exq %x", "column 6: expected an op, but found \"exq\""},
      {"%y = exp %z", "column 10: %z is not defined"},
      {"%x = exp %x", "column 1: %x is defined twice"},
      {"%y: f32[3] = exp %x", "column 1: %y is f32[2], not f32[3]"},
      {"%y: f31[2] = exp %x", "column 5: expected a dtype, but found \"f31\""},
      {"%y: f32[-2] = exp %x", "column 5: shape [-2] has a negative extent"},
      {"%y, %z = exp %x", "column 10: this exp needs 1 names for its results, not 2"},
      {"%y = add %x %x", "column 13: expected the end of the op, but found \"%\""},
      {"%y = add %x,", "column 13: expected '%', but found the end of the line"},
      {"%y = cumsum[axis=0, axis=0] %x", "column 21: attribute \"axis\" is given twice"},
      {"%y = cumsum[axis=99999999999999999999] %x", "column 18: expected a number"},
      {"%y = cumsum[axis=nan.0] %x", "column 18: expected a number"},
      {"%y = exp %x @(\"open", "column 15: this string has no closing quote"},
      {R"(%y = exp %x @("\q")", "column 15: a string knows only the escapes"},
      {"%y = exp %x @(\"\xc3\xa9\", later", "column 20: expected a phase"},
      {"%y = fusion() { yield %x }", "column 23: %x is not defined in this body"},
      {"yield %x", "column 1: expected an op or 'return'"},
      {"return }", "line 3, column 1: expected the end of the text"},
  };
  for (const auto& [line, message] : cases) {
    const std::string expected = message.starts_with("line") ? message : "line 2, " + message;
    EXPECT_THAT(parse_error("graph(%x: f32[2]) {\n" + line + "\nreturn }"),
                testing::StartsWith(expected));
  }
}

TEST(Text, BoundsTheDepthOfBodies) {
  std::string text = "graph() {";
  for (int i = 0; i < 100'000; ++i) text += "fusion() {";
  EXPECT_THAT(parse_error(text), HasSubstr("at most 64 deep"));
}

TEST(Text, DamagedTextIsRefusedOrStillAGraph) {
  for (std::size_t i = 0; i + 1 < kPrinted.size(); ++i) {
    EXPECT_THAT(parse_error(kPrinted.substr(0, i)), testing::StartsWith("line "));
    for (const char c : std::string_view("\0\n\"%(]{-9\\", 10)) {
      std::string text(kPrinted);
      text[i] = c;
      EXPECT_THAT(error_of([&] { verify(parse(text)); }),
                  testing::AnyOf("no error", testing::StartsWith("line ")));
    }
  }
}

// A graph that returns the result of `op`.
std::string applying(const std::string& op) {
  return "graph(%m: f32[2,3], %v: f32[3], %h: bf16[3], %b: bool[3], %i: i64[2,5], %e: f32[0]) {\n"
         "%y = " +
         op + "\nreturn %y }";
}

TEST(ShapeRules, InferTheResult) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"lt %v, %v", "bool[3]"},
      {"select %b, %h, %h", "bf16[3]"},
      {"reduce_max[axes=[1]] %m", "f32[2,1]"},
      {"reduce_sum[axes=[0]] %e", "f32[1]"},
      {"contract[spec=\"mk,k->m\"] %m, %v", "f32[2]"},
      {"contract[spec=\"mk,k->m\"] %m, %h", "f32[2]"},
      {"contract[spec=\"m,n->mn\"] %h, %h", "f32[3,3]"},
      {"contract[dtype=bf16, spec=\"m,n->mn\"] %h, %h", "bf16[3,3]"},
      {"transpose[order=[1,0]] %m", "f32[3,2]"},
      {"slice[axis=1, start=2, size=2, step=-2] %m", "f32[2,2]"},
      {"concat[axis=0] %v, %e, %v", "f32[6]"},
      {"gather[axis=1] %m, %i", "f32[2,5]"},
  };
  for (const auto& [op, type] : cases) {
    const Graph graph = parse(applying(op));
    EXPECT_EQ(to_string(graph.type(graph.outputs()[0])), type) << op;
  }
}

TEST(ShapeRules, RefuseWhatDoesNotFit) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"add %m, %v", "add of f32[2,3] and f32[3]: the types must be equal"},
      {"add %m", "takes 2 operands"},
      {"exp %h", "not defined on bf16"},
      {"add %b, %b", "not defined on bool"},
      {"not %v", "not defined on f32"},
      {"select %v, %v, %v", "must be a bool"},
      {"constant[dtype=f32, shape=[], value=1]", "needs a real"},
      {"random[dtype=f32, shape=[2]] %i", "the key must be"},
      {"reduce_sum[axes=[1,0]] %m", "must exist and ascend"},
      {"reduce_max[axes=[0]] %e", "has no extreme"},
      {"cumsum[axis=2] %m", "no axis 2"},
      {"contract[spec=\"km,k->m\"] %m, %v", "two extents"},
      {"contract[spec=\"mk,k->\"] %m, %v", "two or three terms"},
      {"contract[spec=\"k,k->\"] %b, %b", "not defined on bool"},
      {"contract[spec=\"mk,n->mkn\"] %i, %h", "dtypes must be equal"},
      {"contract[dtype=bf16, spec=\"k,k->\"] %h, %v", "that of both operands"},
      {"contract[dtype=f16, spec=\"k,k->\"] %h, %h", "that of both operands"},
      {"reshape[shape=[5]] %m", "does not fit [5]"},
      {"broadcast[shape=[2,3]] %v", "does not fit [2,3]"},
      {"transpose[order=[0,0]] %m", "each axis once"},
      {"slice[axis=0, start=1, size=2, step=2] %v", "inside the axis"},
      {"slice[axis=0, start=0, size=2, step=-1] %v", "inside the axis"},
      {"concat[axis=0] %m, %v", "differ only along axis 0"},
      {"gather[axis=0] %m, %i", "every other axis"},
      {"scatter_add[axis=1] %m, %i, %m", "shape of the indices"},
      {"fusion %m", "needs a body"},
      {"exp(%a = %m) { yield %a }", "takes no body"},
  };
  for (const auto& [op, message] : cases) {
    EXPECT_THAT(parse_error(applying(op)), HasSubstr(message));
  }
}

TEST(Verify, ParsingAppliesItsRules) {
  const auto error = [](const std::string& ops) {
    return parse_error("graph(%x: f32[]) { %y = neg %x; " + ops + "; return }");
  };
  EXPECT_EQ(error("store %x, %y"), "no error");
  EXPECT_THAT(error("store %y, %x"), HasSubstr("must be an input"));
  EXPECT_THAT(error("store %x, %y; store %x, %x"), HasSubstr("only once"));
  EXPECT_THAT(error("fusion(%a = %x) { store %a, %a; yield }"), HasSubstr("no store"));
  EXPECT_THAT(error("%z = neg[axis=0] %x"), HasSubstr("neg has no attribute 'axis'"));
}

TEST(Verify, ShowsTheOpEvenInsideABody) {
  Graph inner;
  const Value input = inner.add_input({DType::f32, {}});
  inner.add({OpKind::store, {input, input}, {}, {.file = "step.cpp", .line = 7}});
  EXPECT_NO_THROW(verify(inner));
  Graph outer;
  outer.add({OpKind::fusion, {outer.add_input({DType::f32, {}})}, {}, {}, make_body(inner)});
  EXPECT_EQ(error_of([&] { verify(outer); }),
            "a body may hold no store, in\n  store %0, %0 @(\"\", forward, \"step.cpp\", 7)");
}

TEST(Verify, OutputsMustExist) {
  Graph graph;
  graph.set_outputs({0});
  EXPECT_EQ(error_of([&] { verify(graph); }), "output %0 is not defined");
}

TEST(Text, KeepsNoGrad) {
  const std::string text = "graph(%0: f32[]) {\n  %1: f32[] = no_grad exp %0\n  return %1\n}\n";
  EXPECT_TRUE(parse(text).ops()[0].no_grad);
  EXPECT_EQ(print(parse(text)), text);
}

}  // namespace
}  // namespace gradatim::ir
