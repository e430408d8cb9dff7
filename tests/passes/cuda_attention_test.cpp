// The CUDA passes for attention and convolution, with the interpreter in place of a GPU.
#include <gradatim/checkpoint.h>
#include <gradatim/scan.h>
#include <gradatim/sharding.h>

#include "backends/cuda/passes/attention.h"
#include "backends/cuda/passes/attention_workspace.h"
#include "backends/cuda/passes/spec.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "support/attention.h"
#include "tensor/capture.h"

namespace gradatim::cuda {
namespace {

using Tensors = std::vector<Tensor>;

// A recording, and what the passes make of it.
class Compilation {
 public:
  explicit Compilation(const Tensors& outputs, DType precision = DType::f32,
                       std::int64_t max_scores = kMaxChunkScores) {
    recorded = capture(inputs_, outputs);
    passes::DeviceSpec device = device_spec();
    // It leaves nothing for the device's own selection, so that tests can have small chunks.
    device.before_expansion.insert(
        device.before_expansion.begin(),
        passes::in_bodies_too([=](const ir::Graph& g) { return select_attention(g, max_scores); }));
    optimized = passes::optimize(recorded, device, false, {}, {}, precision);
    saved = passes::choose_saved(optimized);
    fused = passes::form_kernels(passes::schedule(optimized, saved), device);
  }

  // Each result may be off by that share of its largest element.
  void expect_unchanged(const ir::Graph& graph, double tolerance) const {
    const std::vector<Values> expected = run(recorded);
    const std::vector<Values> actual = run(graph);
    for (std::size_t i = 0; i < expected.size(); ++i)
      EXPECT_LE(relative_error(actual[i], expected[i]), tolerance) << "result " << i;
  }

  int count(const std::string& name) const { return count_of(ir::print(fused), '"' + name + '"'); }

  // Of the types that the forward pass keeps.
  std::vector<std::string> saved_types() const {
    std::vector<std::string> types;
    for (ir::Value value = 0; value < optimized.value_count(); ++value) {
      const ir::Op* op = optimized.producer(value);
      if (saved[value] && op != nullptr) types.push_back(to_string(optimized.type(value)));
    }
    return types;
  }

  ir::Graph recorded, optimized, fused;
  passes::Saved saved;

 private:
  std::vector<Values> run(const ir::Graph& graph) const {
    std::vector<ir::Array> arrays;
    for (const Tensor& input : inputs_) {
      ir::Array& array = arrays.emplace_back(ir::Array::of({input.dtype(), input.shape()}));
      std::copy_n(detail::data_of(input)->data(), array.bytes.size(), array.bytes.begin());
    }
    std::vector<Values> results;
    for (const ir::Array& array : ir::interpret(graph, arrays)) {
      Values& elements = results.emplace_back();
      for (std::int64_t i = 0; i < array.type.numel(); ++i) elements.push_back(array.real(i));
    }
    return results;
  }

  Tensors inputs_;
};

Tensor placeholder(const Shape& shape, DType dtype = DType::f32) {
  return detail::make_leaf({dtype, shape});
}

Tensors on_placeholders(const Shape& shape, DType dtype, const AttentionOptions& options) {
  return with_gradients({placeholder(shape, dtype), placeholder(shape, dtype),
                         placeholder(shape, dtype), placeholder(shape, dtype)},
                        options);
}

TEST(CudaAttention, ChunksComputeWhatTheWholeDoes) {
  const Tensor keys_kept = stored(wavy({2, 1, 1, 27}) > -0.5);
  const Tensor rows_kept = stored(wavy({19, 1}) > -0.5);
  const Tensor documents = stored(cumsum(wavy({2, 27}) > 0.9, 1));
  const std::vector<std::pair<AttentionShape, AttentionOptions>> cases = {
      {{2, 4, 2, 19, 27, 5, 3}, {}},
      {{2, 4, 2, 27, 27, 5, 3}, {.causal = true}},
      {{1, 3, 1, 11, 27, 4, 4}, {.causal = true, .scale = -0.7}},
      {{1, 2, 2, 27, 5, 4, 4}, {.causal = true}},
      {{2, 2, 1, 19, 27, 4, 4}, {.causal = true, .mask = keys_kept}},
      {{2, 2, 1, 19, 27, 4, 4}, {.mask = rows_kept}},
      {{1, 2, 1, 19, 27, 4, 4}, {.mask = stored(where(rows_kept, 0.0, -1e30))}},
      {{2, 4, 2, 19, 27, 4, 4}, {.causal = true, .dropout = 0.3}},
      {{1, 2, 1, 43, 43, 4, 4}, {.causal = true, .dropout = 0.3, .window = 6}},
      {{1, 2, 1, 19, 43, 4, 4}, {.causal = true, .window = 1}},
      {{2, 2, 1, 27, 27, 4, 4}, {.causal = true, .documents = documents}},
      {{2, 2, 1, 27, 27, 4, 4}, {.mask = keys_kept, .dropout = 0.2, .documents = documents}},
  };
  for (int number = 0; const auto& [shape, options] : cases) {
    SCOPED_TRACE(number++);
    const Compilation program(with_gradients(shape.operands(DType::f64), options), DType::f32,
                              /*max_scores=*/1);
    EXPECT_EQ(count_of(ir::print(program.optimized), "rows=8"), 2);
    EXPECT_EQ(count_of(ir::print(program.fused), R"(name="attention)"), 0);
    program.expect_unchanged(program.fused, 1e-12);
  }
}

TEST(CudaAttention, ChunksGiveTheGradientOfAMask) {
  const Tensors x = AttentionShape{2, 2, 1, 27, 27, 4, 4}.operands(DType::f64);
  const Tensor mask = wavy({2, 27, 27});
  const Tensor output = attention(x[0], x[1], x[2], {.causal = true, .mask = mask, .window = 9});
  const Compilation program(vjp({output}, {x[1], mask}, {x[3]}), DType::f32, /*max_scores=*/1);
  program.expect_unchanged(program.fused, 1e-12);
}

TEST(CudaAttention, ChunksHoldFewScoresAndSkipWhatIsMasked) {
  constexpr std::int64_t kLength = 2048;
  const auto measure = [](const AttentionOptions& options) {
    const Compilation program(on_placeholders({1, 1, kLength, 8}, DType::f32, options), DType::f32,
                              /*max_scores=*/256 * kLength);
    EXPECT_THAT(program.saved_types(),
                testing::Each(testing::Not(testing::HasSubstr("2048,2048"))));
    std::int64_t scores = 0;
    for (const ir::Op& op : program.fused.ops()) {
      for (const ir::Value result : op.results) {
        const ir::Type& type = program.fused.type(result);
        EXPECT_LE(type.numel(), 256 * kLength);
        // The indices and masks of a chunk stay inside its kernels.
        if (type.dtype == DType::i64) {
          EXPECT_TRUE(op.kind == ir::OpKind::constant || type.numel() <= 1);
        }
        if (op.kind == ir::OpKind::contract && type.shape.back() > 8) scores += type.numel();
      }
    }
    // One product of that shape forward, and two backward.
    return static_cast<double>(scores) / (3 * kLength * kLength);
  };
  EXPECT_EQ(measure({.dropout = 0.1}), 1);
  EXPECT_EQ(measure({.causal = true}), 9.0 / 16);
  EXPECT_LT(measure({.causal = true, .window = 64}), 1.0 / 6);
}

TEST(CudaAttention, ChunksOfHalvesMultiplyHalves) {
  const Tensors x = AttentionShape{1, 2, 1, 19, 19, 14, 14}.operands(DType::bf16);
  const Compilation program(with_gradients(x, {.causal = true}), DType::f32, /*max_scores=*/1);
  int products = 0;
  for (const ir::Op& op : program.fused.ops()) {
    if (op.attributes.find("spec") == nullptr) continue;
    ++products;
    EXPECT_EQ(program.fused.type(op.operands[0]).dtype, DType::bf16);
    EXPECT_EQ(program.fused.type(op.operands[1]).dtype, DType::bf16);
  }
  EXPECT_EQ(products, 3 * (2 + 5));
  program.expect_unchanged(program.fused, 2e-2);
}

TEST(CudaAttention, CudnnsCompositesComputeAttention) {
  const std::vector<std::pair<AttentionShape, AttentionOptions>> cases = {
      {{2, 4, 2, 9, 13, 8, 16}, {}},
      {{2, 3, 1, 13, 13, 16, 8}, {.causal = true, .scale = 0.5}},
      {{1, 2, 2, 5, 13, 8, 8}, {.causal = true}},
      {{1, 2, 1, 5, 29, 8, 8}, {.causal = true, .window = 3}},
  };
  for (const auto& [dtype, tolerance] : {std::pair{DType::bf16, 2e-2}, {DType::f16, 3e-3}}) {
    for (const auto& [shape, options] : cases) {
      const Compilation program(with_gradients(shape.operands(dtype), options));
      EXPECT_EQ(program.count("attention_forward"), 1);
      EXPECT_EQ(program.count("attention_backward"), 1);
      program.expect_unchanged(program.fused, tolerance);
    }
  }
}

TEST(CudaAttention, CudnnGetsOnlyWhatEveryCardCanDo) {
  const auto calls = [](const Shape& shape, DType dtype, const AttentionOptions& options) {
    const std::string text = ir::print(select_attention([&] {
      Tensors inputs;
      return capture(inputs, on_placeholders(shape, dtype, options));
    }()));
    return count_of(text, "attention_forward") + count_of(text, "attention_backward");
  };
  const Shape shape{1, 2, 16, 64};
  EXPECT_EQ(calls(shape, DType::bf16, {.causal = true}), 3);
  EXPECT_EQ(calls(shape, DType::f32, {}), 0);
  EXPECT_EQ(calls({1, 2, 16, 60}, DType::bf16, {}), 0);
  EXPECT_EQ(calls({1, 2, 16, 256}, DType::bf16, {}), 0);
  EXPECT_EQ(calls({1, 2, 1, 64}, DType::bf16, {}), 0);
  EXPECT_EQ(calls(shape, DType::bf16, {.mask = placeholder({16, 16})}), 0);
  EXPECT_EQ(calls(shape, DType::bf16, {.dropout = 0.1}), 0);
  EXPECT_EQ(calls(shape, DType::bf16, {.scale = -1}), 0);
  EXPECT_EQ(calls(shape, DType::bf16, {.documents = placeholder({16}, DType::i64)}), 0);
  // Only the forward pass fits a workspace.
  EXPECT_EQ(calls({1, 1, 65536, 64}, DType::bf16, {}), 1);
}

TEST(CudaAttention, ABackwardPassIsCutToFitTheWorkspace) {
  const auto call = [](const AttentionSizes& sizes) {
    const AttentionSizes part = largest_backward_call(sizes);
    return std::tuple(part.batch, part.heads, backward_workspace(part) <= kAttentionWorkspace);
  };
  EXPECT_EQ(call({8, 9, 3, 1024, 1024, 64, 64}), std::tuple(8, 9, true));
  EXPECT_EQ(call({2, 32, 8, 2048, 2048, 64, 64}), std::tuple(1, 32, true));
  EXPECT_EQ(call({2, 32, 8, 4096, 4096, 64, 64}), std::tuple(1, 12, true));
  EXPECT_EQ(call({1, 32, 8, 8192, 8192, 128, 128}), std::tuple(1, 4, false));
}

// Self-attention of x[2,12,16] in two heads, as a model lays it out.
Tensor attention_layer(const Tensor& x, const Tensor& weight, std::int64_t width = 8) {
  Tensors qkv = chunk(linear(x, weight), 3, -1);
  for (Tensor& part : qkv) part = transpose(reshape(part, {2, 12, -1, width}), 1, 2);
  return reshape(transpose(attention(qkv[0], qkv[1], qkv[2], {.causal = true}), 1, 2), x.shape());
}

Tensor small(const Shape& shape, double phase = 0) {
  return stored(astype(wavy(shape, phase) * 0.4, DType::f32));
}

TEST(CudaAttention, InBf16OnlyHalvesAndTheLogSumExpAreSaved) {
  const Tensor weight = small({48, 16});
  const Tensor output = attention_layer(small({2, 12, 16}, 1), weight);
  const Compilation program({output, vjp({output}, {weight}, {small({2, 12, 16}, 2)})[0]},
                            DType::bf16);
  EXPECT_THAT(program.saved_types(),
              testing::AllOf(testing::Contains("f32[2,2,12,1]"),
                             testing::Each(testing::AnyOf(testing::StartsWith("bf16"),
                                                          testing::Eq("f32[2,2,12,1]")))));
  program.expect_unchanged(program.fused, 3e-2);

  // The least memory that a budget could ask for.
  const ir::Graph repeated =
      passes::schedule(program.optimized, passes::Saved(program.saved.size()));
  EXPECT_EQ(count_of(ir::print(repeated), "attention_forward"), 2);
  program.expect_unchanged(repeated, 3e-2);
}

TEST(CudaAttention, ACheckpointRunsTheForwardPassOnceMore) {
  const Tensor weight = small({48, 16});
  const Tensor loss = sum(square(checkpoint(
      [&](const Tensor& x) { return tanh(attention_layer(x, weight)); })(small({2, 12, 16}, 1))));
  const Compilation program({loss, grad(loss, weight)}, DType::bf16);
  EXPECT_EQ(program.count("attention_forward"), 2);
  program.expect_unchanged(program.fused, 3e-2);
}

TEST(CudaAttention, ScansGetBothKinds) {
  for (const auto& [width, cudnn_calls] : {std::pair{8, 1}, {4, 0}}) {
    const Tensor weights = small({3, 48, 16});
    const auto layer = [&](const Tensor& x, const Tensor& weight) {
      const Tensor next = x + attention_layer(x, weight, width);
      return std::pair{next, sum(next)};
    };
    const Tensor loss = sum(square(scan(layer, small({2, 12, 16}, 1), weights).first));
    const Compilation program({loss, grad(loss, weights)}, DType::bf16);
    EXPECT_EQ(count_of(ir::print(program.fused), R"(name="attention)"), 2 * cudnn_calls);
    program.expect_unchanged(program.fused, 3e-2);
  }
}

TEST(CudaAttention, BothKindsCanBeShardedByBatch) {
  for (const double dropout : {0.0, 0.1}) {
    Tensors inputs;
    Tensors operands;
    for (const std::int64_t heads : {4, 2, 2, 4}) {
      inputs.push_back(placeholder({4, heads, 300, 8}, DType::bf16));
      operands.push_back(mark_sharding(inputs.back(), Mesh({{"data", 2}}), {"data"}));
    }
    const ir::Graph recorded =
        capture(inputs, with_gradients(operands, {.causal = true, .dropout = dropout}));
    const ir::Graph sharded =
        passes::optimize(recorded, device_spec(), false, {},
                         {.ranks = 2, .inputs = decltype(passes::Devices::inputs)(inputs.size())});
    int composites = 0;
    for (const ir::Op& op : sharded.ops()) {
      if (!is_selected_attention(op)) continue;
      ++composites;
      EXPECT_EQ(sharded.type(op.result()).shape, (Shape{2, 4, 300, 8}));
    }
    EXPECT_EQ(composites, 2);
  }
}

TEST(CudaConvolution, OnlyF32ConvolutionStaysWhole) {
  for (const auto& [dtype, whole] : {std::pair{DType::f32, 1}, {DType::f64, 0}}) {
    const Tensor x = stored(astype(wavy({2, 2, 9, 9}), dtype));
    const Tensor filters = stored(astype(wavy({3, 2, 3, 3}, 1), dtype));
    const Tensor loss = sum(square(avg_pool2d(conv2d(x, filters), 2)));
    const Compilation program(grad(loss, {x, filters}));
    EXPECT_EQ(program.count("convolution"), whole);
    EXPECT_EQ(program.count("convolution_grad"), whole);
    EXPECT_EQ(count_of(ir::print(program.fused), "pool"), 0);
    program.expect_unchanged(program.fused, 1e-5);
  }
}

TEST(CudaConvolution, AMaxPoolHoldsNoCopyOfItsWindows) {
  const Tensor x = small({2, 3, 16, 16});
  const Tensor y = max_pool2d(x, 3, {.stride = 2, .padding = 1});
  EXPECT_EQ(count_of(ir::print(Compilation({y}).fused), "fusion"), 1);
  const Compilation program({y, vjp({y}, {x}, {small(y.shape(), 1)})[0]});
  for (ir::Value value = 0; value < program.fused.value_count(); ++value)
    EXPECT_LE(program.fused.type(value).numel(), 2 * 3 * 18 * 18);
  program.expect_unchanged(program.fused, 1e-6);
}

}  // namespace
}  // namespace gradatim::cuda
