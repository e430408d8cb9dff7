// Everything else is checked against the interpreter, so it is checked against worked values.
#include "ir/interpreter.h"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "ir/scalar.h"
#include "ir/text.h"

namespace gradatim::ir {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kLeastI32 = -0x1p31;
constexpr double kLeastI64 = -0x1p63;

Array array(DType dtype, Shape shape, const std::vector<double>& values) {
  Array result = Array::of({dtype, std::move(shape)});
  for (std::int64_t i = 0; i < std::ssize(values); ++i) result.set_real(i, values[i]);
  return result;
}

Array row(DType dtype, const std::vector<double>& values) {
  return array(dtype, {std::ssize(values)}, values);
}
Array f32(const std::vector<double>& values) { return row(DType::f32, values); }
Array f64(const std::vector<double>& values) { return row(DType::f64, values); }
Array u8(const std::vector<double>& values) { return row(DType::u8, values); }
Array i32(const std::vector<double>& values) { return row(DType::i32, values); }
Array i64(const std::vector<double>& values) { return row(DType::i64, values); }
Array bools(const std::vector<double>& values) { return row(DType::boolean, values); }
Array matrix() { return array(DType::f32, {2, 3}, {1, 2, 3, 4, 5, 6}); }

std::string show(const Array& x) {
  std::string text = to_string(x.type);
  for (std::int64_t i = 0; i < x.type.numel(); ++i) {
    text += is_floating(x.type.dtype) ? fmt::format(" {}", x.real(i))
                                      : fmt::format(" {}", x.integer(i));
  }
  return text;
}

// The result of one op, given with its attributes.
Array result(std::string_view op, std::vector<Array> operands) {
  std::vector<std::string> names;
  std::vector<std::string> inputs;
  for (const Array& operand : operands) {
    names.push_back(fmt::format("%{}", names.size()));
    inputs.push_back(names.back() + ": " + to_string(operand.type));
  }
  const Graph graph = parse(fmt::format("graph({}) {{ %y = {} {}; return %y }}",
                                        fmt::join(inputs, ", "), op, fmt::join(names, ", ")));
  return interpret(graph, operands)[0];
}

std::string run(std::string_view op, std::vector<Array> operands = {}) {
  return show(result(op, std::move(operands)));
}

TEST(Interpreter, Sources) {
  EXPECT_EQ(run("constant[dtype=f32, shape=[2], value=-0.0]"), "f32[2] -0 -0");
  EXPECT_EQ(run("constant[dtype=u8, shape=[], value=257]"), "u8[] 1");
  EXPECT_EQ(run("constant[dtype=i64, shape=[], value=9007199254740993]"), "i64[] 9007199254740993");
  EXPECT_EQ(run("iota[shape=[2,3], axis=0]"), "i64[2,3] 0 0 0 1 1 1");
  EXPECT_EQ(run("iota[shape=[2,3], axis=1]"), "i64[2,3] 0 1 2 0 1 2");
}

// The known answers that Random123 publishes.
TEST(Interpreter, RandomIsThreefry) {
  using testing::ElementsAre;
  EXPECT_THAT(threefry(0, 0), ElementsAre(0x6b200159, 0x99ba4efe));
  EXPECT_THAT(threefry(~0ULL, ~0ULL), ElementsAre(0x1cb996fc, 0xbb002be7));
  EXPECT_THAT(threefry(0x03707344'13198a2e, 0x85a308d3'243f6a88),
              ElementsAre(0xc4923a9c, 0x483df7a0));
  const Array key = Array::of({DType::i64, {}});
  EXPECT_EQ(result("random[dtype=f32, shape=[]]", {key}).real(0), 0x0.6b2001p0);
  EXPECT_EQ(result("random[dtype=f64, shape=[]]", {key}).real(0), 0x0.6b20015999ba48p0);
}

TEST(Interpreter, Convert) {
  const Array reals = f32({-1.9, 0.5, 300, kInf, -kInf, kNaN});
  EXPECT_EQ(run("convert[dtype=u8]", {reals}), "u8[6] 0 0 255 255 0 0");
  EXPECT_EQ(run("convert[dtype=i32]", {reals}), "i32[6] -1 0 300 2147483647 -2147483648 0");
  EXPECT_EQ(run("convert[dtype=i64]", {f64({0x1p63})}), "i64[1] 9223372036854775807");
  EXPECT_EQ(run("convert[dtype=bool]", {f32({0.5, -0.0, kNaN})}), "bool[3] 1 0 1");
  EXPECT_EQ(run("convert[dtype=bool]", {i32({256})}), "bool[1] 1");
  EXPECT_EQ(run("convert[dtype=u8]", {i32({-1, 300})}), "u8[2] 255 44");
  EXPECT_EQ(run("convert[dtype=bf16]", {i32({257, 259})}), "bf16[2] 256 260");
  // Just above a midpoint, until f32 rounds it down onto it.
  EXPECT_EQ(run("convert[dtype=bf16]", {f64({257 + 1e-9})}), "bf16[1] 256");
}

TEST(Interpreter, AnIntegerIsRoundedOnce) {
  Array above_midpoint = i64({0});
  above_midpoint.set_integer(0, (1LL << 60) + (1LL << 36) + 1);
  EXPECT_EQ(result("convert[dtype=f32]", {above_midpoint}).real(0), 0x1p60 + 0x1p37);
}

TEST(Interpreter, FloatingPoint) {
  EXPECT_EQ(run("add", {f32({0x1p24}), f32({1})}), "f32[1] 16777216");
  EXPECT_EQ(run("add", {f64({0x1p24}), f64({1})}), "f64[1] 16777217");
  EXPECT_EQ(run("round", {f32({0.5, 1.5, 2.5, -0.5})}), "f32[4] 0 2 2 -0");
  EXPECT_EQ(run("rem", {f32({-7, 7, 1}), f32({2, -2, kInf})}), "f32[3] -1 1 1");
  EXPECT_EQ(run("pow", {f32({-2, kNaN, 0}), f32({3, 0, -1})}), "f32[3] -8 1 inf");
  EXPECT_EQ(run("sigmoid", {f32({-kInf, 0, kInf})}), "f32[3] 0 0.5 1");
  const std::vector pair = {f32({1, kNaN, 1, 2}), f32({2, 1, kNaN, 2})};
  EXPECT_EQ(run("maximum", pair), "f32[4] 2 nan nan 2");
  EXPECT_EQ(run("minimum", pair), "f32[4] 1 nan nan 2");
  EXPECT_EQ(run("eq", pair), "bool[4] 0 0 0 1");
  EXPECT_EQ(run("ne", pair), "bool[4] 1 1 1 0");
  EXPECT_EQ(run("lt", pair), "bool[4] 1 0 0 0");
  EXPECT_EQ(run("le", pair), "bool[4] 1 0 0 1");
}

TEST(Interpreter, Integers) {
  EXPECT_EQ(run("add", {u8({200}), u8({100})}), "u8[1] 44");
  EXPECT_EQ(run("neg", {u8({1})}), "u8[1] 255");
  EXPECT_EQ(run("abs", {i32({-3, kLeastI32})}), "i32[2] 3 -2147483648");
  EXPECT_EQ(run("mul", {i64({0x1p62}), i64({6})}), "i64[1] -9223372036854775808");
  const std::vector pair = {i64({-7, 7, kLeastI64}), i64({2, 0, -1})};
  EXPECT_EQ(run("div", pair), "i64[3] -3 0 -9223372036854775808");
  EXPECT_EQ(run("rem", pair), "i64[3] -1 0 0");
  EXPECT_EQ(run("not", {u8({1})}), "u8[1] 254");
  EXPECT_EQ(run("not", {bools({0, 1})}), "bool[2] 1 0");
  EXPECT_EQ(run("select", {bools({0, 1}), i32({1, 2}), i32({3, 4})}), "i32[2] 3 2");
}

TEST(Interpreter, Reductions) {
  EXPECT_EQ(run("reduce_sum[axes=[0]]", {matrix()}), "f32[1,3] 5 7 9");
  EXPECT_EQ(run("reduce_sum[axes=[0,1]]", {matrix()}), "f32[1,1] 21");
  EXPECT_EQ(run("reduce_sum[axes=[0]]", {f32({})}), "f32[1] 0");
  EXPECT_EQ(run("reduce_sum[axes=[0]]", {u8({200, 100})}), "u8[1] 44");
  EXPECT_EQ(run("reduce_min[axes=[1]]", {matrix()}), "f32[2,1] 1 4");
  EXPECT_EQ(run("reduce_max[axes=[0]]", {i32({-5, -3, -4})}), "i32[1] -3");
  EXPECT_EQ(run("reduce_max[axes=[0]]", {f32({1, kNaN, 2})}), "f32[1] nan");
  EXPECT_EQ(run("cumsum[axis=0]", {matrix()}), "f32[2,3] 1 2 3 5 7 9");
  EXPECT_EQ(run("cumsum[axis=1]", {matrix()}), "f32[2,3] 1 3 6 4 9 15");
}

TEST(Interpreter, SumsInF64ButScattersInTheDtype) {
  const Array terms = f32({0x1p24, 1, 1});
  EXPECT_EQ(run("reduce_sum[axes=[0]]", {terms}), "f32[1] 16777218");
  EXPECT_EQ(run("cumsum[axis=0]", {terms}), "f32[3] 16777216 16777216 16777218");
  EXPECT_EQ(run("contract[spec=\"k,k->\"]", {terms, f32({1, 1, 1})}), "f32[] 16777218");
  EXPECT_EQ(run("scatter_add[axis=0]", {f32({0}), i64({0, 0, 0}), terms}), "f32[1] 16777216");
}

TEST(Interpreter, Contract) {
  EXPECT_EQ(run("contract[spec=\"mk,nk->mn\"]", {matrix(), matrix()}), "f32[2,2] 14 32 32 77");
  EXPECT_EQ(run("contract[spec=\"bk,bk->b\"]", {matrix(), matrix()}), "f32[2] 14 77");
  EXPECT_EQ(run("contract[spec=\"m,n->nm\"]", {i32({1, 2}), i32({3, -4})}), "i32[2,2] 3 6 -4 -8");
  EXPECT_EQ(run("contract[spec=\"k,k->\"]", {f32({}), f32({})}), "f32[] 0");
}

// 257 and 259 need nine bits, and bf16 has eight.
TEST(Interpreter, ContractSumsHalfPrecisionOperandsInF32) {
  const Array terms = array(DType::bf16, {4}, {256, 1, 1, 1});
  const Array ones = array(DType::bf16, {4}, {1, 1, 1, 1});
  EXPECT_EQ(run("contract[spec=\"k,k->\"]", {terms, ones}), "f32[] 259");
  EXPECT_EQ(run("contract[spec=\"k,k->\"]", {f32({1, 1, 0, 0}), terms}), "f32[] 257");
  EXPECT_EQ(run("contract[dtype=bf16, spec=\"k,k->\"]", {terms, ones}), "bf16[] 260");
}

TEST(Interpreter, Moves) {
  const Array column = array(DType::bf16, {2, 1}, {7, 8});
  EXPECT_EQ(run("broadcast[shape=[2,2]]", {column}), "bf16[2,2] 7 7 8 8");
  EXPECT_EQ(run("broadcast[shape=[2,0]]", {column}), "bf16[2,0]");
  EXPECT_EQ(run("concat[axis=1]", {column, array(DType::bf16, {2, 2}, {1, 2, 3, 4})}),
            "bf16[2,3] 7 1 2 8 3 4");
  EXPECT_EQ(run("transpose[order=[2,0,1]]", {array(DType::u8, {2, 1, 3}, {1, 2, 3, 4, 5, 6})}),
            "u8[3,2,1] 1 4 2 5 3 6");
  EXPECT_EQ(run("slice[axis=1, start=2, size=2, step=-2]", {matrix()}), "f32[2,2] 3 1 6 4");
}

TEST(Interpreter, Indexing) {
  const Array indices = array(DType::i64, {2, 2}, {2, 0, 1, 1});
  EXPECT_EQ(run("gather[axis=1]", {matrix(), indices}), "f32[2,2] 3 1 5 5");
  EXPECT_EQ(
      run("scatter_add[axis=1]", {matrix(), indices, array(DType::f32, {2, 2}, {10, 20, 30, 40})}),
      "f32[2,3] 21 2 13 4 75 6");
}

TEST(Interpreter, ReadsSeeTheValueBeforeAStore) {
  const Graph swap = parse(R"(graph(%a: f32[1], %b: f32[1]) {
    store %a, %b
    store %b, %a
    %d, %same = fusion(%x = %a, %y = %b) { %d = sub %x, %y; yield %d, %x }
    return %d, %same })");
  std::vector state = {f32({1}), f32({3})};
  const std::vector<Array> outputs = interpret(swap, state);
  EXPECT_EQ(show(outputs[0]), "f32[1] -2");
  EXPECT_EQ(show(outputs[1]), "f32[1] 1");
  EXPECT_EQ(show(state[0]), "f32[1] 3");
  EXPECT_EQ(show(state[1]), "f32[1] 1");
}

TEST(Interpreter, ABadIndexStopsEveryStore) {
  const Graph graph = parse(R"(graph(%x: f32[1], %i: i64[1]) {
    %n = neg %x
    store %x, %n
    %y = gather[axis=0] %x, %i @("embed", forward, "main.cpp", 4)
    return %y })");
  for (const double index : {-1, 1}) {
    std::vector inputs = {f32({5}), i64({index})};
    EXPECT_THAT([&] { interpret(graph, inputs); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("at main.cpp:4, in embed")));
    EXPECT_EQ(show(inputs[0]), "f32[1] 5");
  }
}

TEST(Interpreter, RefusesTheWrongInputs) {
  const Graph graph = parse("graph(%x: f32[1]) { return %x }");
  for (std::vector inputs : {std::vector<Array>{}, {f64({1})}, {Array{{DType::f32, {1}}, {}}}}) {
    EXPECT_THROW(interpret(graph, inputs), Error);
  }
}

}  // namespace
}  // namespace gradatim::ir
