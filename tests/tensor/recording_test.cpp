// What ops record: types, origins and errors. Nothing here computes a value.
#include <array>
#include <sstream>

#include "ir/text.h"
#include "support/tensors.h"
#include "tensor/capture.h"

namespace gradatim {
namespace {

using testing::AllOf;

constexpr std::array kDTypes = {DType::boolean, DType::u8,   DType::i32, DType::i64,
                                DType::f16,     DType::bf16, DType::f32, DType::f64};

// `table` has a row for each dtype. Its entries are the dtypes that PyTorch gives.
void expect_dtypes(const std::function<std::vector<Tensor>(const Tensor&)>& row,
                   const char* table) {
  std::istringstream expected(table);
  for (const DType dtype : kDTypes) {
    for (const Tensor& result : row(ones({2}, dtype))) {
      std::string name;
      expected >> name;
      EXPECT_EQ(to_string(result.dtype()), name) << "in the row for " << to_string(dtype);
    }
  }
}

auto products_with(const Shape& shape) {
  return [shape](const Tensor& x) {
    std::vector<Tensor> products;
    for (const DType dtype : kDTypes) {
      products.push_back(x * ones(shape, dtype));
      EXPECT_EQ((ones(shape, dtype) * x).dtype(), products.back().dtype());
    }
    return products;
  };
}

TEST(Promotion, OfTensorsWithAxes) {
  expect_dtypes(products_with({2}), R"(
      bool u8   i32  i64  f16 bf16 f32 f64
      u8   u8   i32  i64  f16 bf16 f32 f64
      i32  i32  i32  i64  f16 bf16 f32 f64
      i64  i64  i64  i64  f16 bf16 f32 f64
      f16  f16  f16  f16  f16 f32  f32 f64
      bf16 bf16 bf16 bf16 f32 bf16 f32 f64
      f32  f32  f32  f32  f32 f32  f32 f64
      f64  f64  f64  f64  f64 f64  f64 f64)");
}

TEST(Promotion, RankZeroCountsOnlyByItsKind) {
  expect_dtypes(products_with({}), R"(
      bool u8   i32  i64  f16  bf16 f32  f64
      u8   u8   u8   u8   f16  bf16 f32  f64
      i32  i32  i32  i32  f16  bf16 f32  f64
      i64  i64  i64  i64  f16  bf16 f32  f64
      f16  f16  f16  f16  f16  f16  f16  f16
      bf16 bf16 bf16 bf16 bf16 bf16 bf16 bf16
      f32  f32  f32  f32  f32  f32  f32  f32
      f64  f64  f64  f64  f64  f64  f64  f64)");
}

TEST(Promotion, OfNumbersQuotientsSumsAndFunctions) {
  const auto row = [](const Tensor& x) {
    return std::vector{x * true, x * 2, x * 2.5, x / x, sum(x), exp(x)};
  };
  expect_dtypes(row, R"(
      bool i64  f32  f32  i64  f32
      u8   u8   f32  f32  i64  f32
      i32  i32  f32  f32  i64  f32
      i64  i64  f32  f32  i64  f32
      f16  f16  f16  f16  f16  f16
      bf16 bf16 bf16 bf16 bf16 bf16
      f32  f32  f32  f32  f32  f32
      f64  f64  f64  f64  f64  f64)");
}

TEST(Shapes, FollowNumPy) {
  const Tensor x = zeros({2, 3, 4});
  EXPECT_EQ((zeros({3, 1}) + zeros({2, 1, 4})).shape(), x.shape());
  EXPECT_EQ((zeros({0, 1}) + zeros({4})).shape(), (Shape{0, 4}));
  EXPECT_EQ(sum(x, {0, -1}).shape(), (Shape{3}));
  EXPECT_EQ(sum(x, 1, /*keep_dims=*/true).shape(), (Shape{2, 1, 4}));
  EXPECT_EQ(reshape(x, {-1, 6}).shape(), (Shape{4, 6}));
  EXPECT_EQ(slice(x, 2, -3, 100, 2).shape(), (Shape{2, 3, 2}));
  EXPECT_EQ(slice(x, 1, 2, 1).shape(), (Shape{2, 0, 4}));
  EXPECT_EQ(stack({x, x}, -1).shape(), (Shape{2, 3, 4, 2}));
  EXPECT_EQ(take(x, zeros({5, 6}, DType::i32), 1).shape(), (Shape{2, 5, 6, 4}));
  EXPECT_EQ(matmul(zeros({4}), zeros({4})).shape(), Shape{});
  EXPECT_EQ(matmul(x, zeros({4})).shape(), (Shape{2, 3}));
  EXPECT_EQ(matmul(zeros({3}), x).shape(), (Shape{2, 4}));
  EXPECT_EQ(matmul(x, zeros({7, 1, 4, 5})).shape(), (Shape{7, 2, 3, 5}));
}

TEST(Errors, NameTheOpBothShapesAndTheLine) {
  const Scope scope("block");
  EXPECT_THAT([] { zeros({2, 3}) + zeros({4}); }, AllOf(fails_with("add: shapes [2,3] and [4]"),
                                                        fails_with(line_here() + ", in block")));
  EXPECT_THAT(
      [] { matmul(zeros({2, 3}), zeros({4, 5})); },
      AllOf(fails_with("matmul: cannot multiply f32[2,3] by f32[4,5]"), fails_with(line_here())));
}

TEST(Errors, NameThePublicOpAndNotItsParts) {
  EXPECT_THAT([] { clamp(zeros({2}), zeros({3}), 1); },
              AllOf(fails_with("clamp: shapes"), fails_with(line_here())));
}

TEST(Errors, ExplainBadArguments) {
  const Tensor x = zeros({2, 3});
  const Tensor ids = zeros({2}, DType::i64);
  const Tensor heads = zeros({3, 4, 8});
  const std::vector<std::pair<std::function<void()>, std::string>> cases = {
      {[&] { x + Tensor(); }, "undefined"},
      {[&] { zeros({2, -1}); }, "negative extent"},
      {[&] { zeros({1 << 30, 1 << 30}); }, "more than 2^48 elements"},
      {[&] { full({1}, kNaN, DType::i32); }, "not a value of i32"},
      {[&] { tensor({1.0F, 2.0F}, {3}); }, "f32[3] takes 3 elements"},
      {[&] { x.size(2); }, "f32[2,3] has no axis 2"},
      {[&] { x.item<float>(); }, "has 6 elements"},
      {[&] { reshape(x, {4}); }, "f32[2,3] has 6 elements, but [4] has 4"},
      {[&] { reshape(x, {-1, -1}); }, "cannot work out the -1"},
      {[&] { reshape(zeros({0}), {0, -1}); }, "cannot work out the -1"},
      {[&] { broadcast_to(x, {3}); }, "f32[2,3] does not broadcast to [3]"},
      {[&] { permute(x, {0, 0}); }, "does not name each axis once"},
      {[&] { squeeze(x, 0); }, "does not have extent 1"},
      {[&] { slice(x, 0, 0, 2, -1); }, "use flip"},
      {[&] { select(x, 1, 3); }, "has no position 3"},
      {[&] { chunk(x, 2, 1); }, "does not divide into 2"},
      {[&] { concat({x, zeros({3, 3})}, 1); }, "f32[2,3] and f32[3,3]"},
      {[&] { stack({}, 0); }, "at least one part"},
      {[&] { pad(x, 0, -1, 0); }, "use slice"},
      {[&] { gather(x, 0, x); }, "must be integers"},
      {[&] { gather(x, 0, ids); }, "same rank"},
      {[&] { sum(x, {1, -1}); }, "named twice"},
      {[&] { amax(zeros({0})); }, "empty axis"},
      {[&] { mean(ids); }, "not floating-point"},
      {[&] { where(x, x, x); }, "not bool"},
      {[&] { x & x; }, "not defined on f32"},
      {[&] { pow(ids, -1); }, "an integer base"},
      {[&] { dropout(x, 1.5); }, "from 0 to 1"},
      {[&] { randint(3, 3, {1}); }, "from 1 to 2^32 values"},
      {[&] { linear(x, zeros({3, 2})); }, "f32[2,3] and the weight f32[3,2]"},
      {[&] { rms_norm(x, zeros({2})); }, "must be shaped [3]"},
      {[&] { attention(heads, zeros({2, 4, 8}), zeros({2, 4, 8})); }, "multiple"},
      {[&] { attention(heads, heads, heads, {.mask = ids}); }, "bool or floating-point"},
      {[&] { cross_entropy(x, zeros({3}, DType::i64)); }, "without its last axis"},
      {[&] { Buffer(zeros({2})) = x; }, "cannot store f32[2,3] in a state, which is f32[2]"},
      {[&] { clamp(zeros({1}, DType::u8), 0, 256); }, "256 is not a value of u8"},
      {[&] { full({1}, -1, DType::u8); }, "-1 is not a value of u8"},
      {[&] { zeros({1}, DType::i32) + 0x8000'0000; }, "not a value of i32"},
      {[&] { Buffer(zeros({2})).tie(Buffer(x)); }, "cannot tie f32[2] to f32[2,3]"},
      {[&] { Buffer() = x; }, "construct it from a tensor"},
  };
  for (const auto& [action, message] : cases) {
    EXPECT_THAT(action, AllOf(fails_with(message), fails_with(__FILE__)));
  }
}

TEST(Capture, KeepsTheRecordedOrderAndDropsUnusedOps) {
  const Tensor a = tensor({1.0F, 2.0F});
  const Tensor b = tensor({3, 4});
  const Tensor early = exp(b);
  const Tensor unused = log(a);
  const Tensor late = -a;
  std::vector<Tensor> inputs;
  const ir::Graph graph = capture(inputs, {late * early, a});
  const ir::Graph expected = ir::parse(R"(
      graph(%b: i32[2], %a: f32[2]) {
        %c = convert[dtype=f32] %b; %early = exp %c; %late = neg %a
        %product = mul %late, %early
        return %product, %a })");
  EXPECT_EQ(ir::print(graph, {.origins = false}), ir::print(expected));
  EXPECT_EQ(inputs.size(), 2);
}

TEST(Capture, IsUndoneByReplay) {
  std::vector<Tensor> inputs = {wavy({2, 3})};
  const ir::Graph graph = capture(inputs, {softmax(rms_norm(inputs[0]))});
  EXPECT_EQ(ir::print(capture(inputs, import_graph(graph, inputs))), ir::print(graph));
}

TEST(Origins, CarryScopePhaseAndLine) {
  std::vector<Tensor> inputs = {wavy({2})};
  Tensor y;
  int line = 0;
  {
    const Scope outer("model", Phase::update);
    const Scope unnamed("");
    const Scope inner("mlp");
    y = gelu(inputs[0]);
    line = __LINE__ - 1;
  }
  const ir::Graph graph = capture(inputs, {-y});
  for (const ir::Op& op : std::span(graph.ops()).first(graph.ops().size() - 1)) {
    EXPECT_EQ(op.origin, (ir::Origin{"model.mlp", __FILE__, line, Phase::update}));
  }
  EXPECT_EQ(graph.ops().back().origin, (ir::Origin{"", __FILE__, line + 3, Phase::forward}));
}

TEST(Composites, ShareOneBodyForOneSignature) {
  std::vector<Tensor> inputs = {wavy({2, 3})};
  const Tensor& x = inputs[0];
  const ir::Graph graph = capture(inputs, {rms_norm(x), rms_norm(x), rms_norm(x, {}, 0.5)});
  EXPECT_EQ(graph.ops()[0].body, graph.ops()[1].body);
  EXPECT_NE(graph.ops()[0].body->hash, graph.ops()[2].body->hash);
}

TEST(DeepChains, AreRecordedDifferentiatedCapturedAndFreed) {
  constexpr int kLength = 100'000;
  std::vector<Tensor> inputs = {scalar(1.0F)};
  Tensor y = inputs[0];
  for (int i = 0; i < kLength; ++i) y = -y;
  EXPECT_EQ(capture(inputs, {y, grad(y, inputs[0])}).ops().size(), 2 * kLength + 1);
}

}  // namespace
}  // namespace gradatim
