#include "lowering/lower_composites.h"

#include <algorithm>

#include "ir/attention.h"
#include "ir/grouped_product.h"
#include "ir/images.h"

namespace gradatim::lowering {
namespace {

View laid_out_like(CommandBuilder& out, const View& model, std::int64_t width) {
  ir::Integers order{0, 1, 2, 3};
  std::stable_sort(order.begin(), order.end() - 1, [&](std::int64_t a, std::int64_t b) {
    return model.strides[a] > model.strides[b];
  });
  ir::Type type = model.type;
  type.shape.back() = width;
  return out.temporary(type, order);
}

// Of the products, over the scores that are known not to be masked.
std::int64_t flops_of(const Attention& attention, const ir::Attention& settings) {
  const Shape& shape = attention.query.type.shape;
  const std::int64_t scores = settings.visible_scores(shape[2], attention.key.type.shape[2]);
  const std::int64_t value_width = attention.value.type.shape[3];
  const std::int64_t widths =
      attention.d_output ? 3 * shape[3] + 2 * value_width : shape[3] + value_width;
  return 2 * shape[0] * shape[1] * scores * widths;
}

}  // namespace

std::vector<View> lower_attention(CommandBuilder& out, const ir::Attributes& attributes,
                                  std::span<const View> operands, std::optional<int> rank) {
  const ir::Attention settings = ir::Attention::of(attributes);
  Attention attention{.query = operands[0],
                      .key = operands[1],
                      .value = operands[2],
                      .scale = settings.scale,
                      .causal = settings.causal,
                      .window = settings.window,
                      .dropout = settings.dropout,
                      .may_round = settings.half == DType::bf16};
  if (settings.masked) attention.mask = operands[ir::Attention::kMaskOperand];
  if (settings.packed) attention.documents = operands[settings.documents_operand()];
  if (settings.dropout > 0) attention.random_key = operands[settings.key_operand()];
  if (attributes.find("split") != nullptr) {
    const Shape& shape = attention.query.type.shape;
    attention.first_score =
        rank.value_or(0) * shape[0] * shape[1] * shape[2] * attention.key.type.shape[2];
  }

  std::vector<View> results;
  const std::string& name = attributes.text("name");
  const bool reads_output = name == "attention_backward";
  if (reads_output) {
    attention.output = operands[ir::Attention::kInputs];
    attention.log_sum_exp = operands[ir::Attention::kInputs + 1];
  }
  if (name == ir::kAttentionGradFromStatistics) {
    const std::span<const View> statistics = operands.last(4);
    attention.shift = statistics[0];
    attention.norm = statistics[1];
    attention.mean = statistics[2];
  }
  if (reads_output || name.starts_with("attention_grad")) {
    attention.d_output = operands.back();
    const std::array gradients{&attention.d_query, &attention.d_key, &attention.d_value};
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!reads_output && attributes.integers("wanted")[i] == 0) continue;
      *gradients[i] =
          results.emplace_back(laid_out_like(out, operands[i], operands[i].type.shape[3]));
    }
  } else {
    attention.output =
        results.emplace_back(laid_out_like(out, attention.query, attention.value.type.shape[3]));
  }
  const auto for_each_query = [&](DType dtype) {
    Shape shape = attention.query.type.shape;
    shape.back() = 1;
    return results.emplace_back(out.temporary({dtype, shape}));
  };
  if (name == "attention_forward") attention.log_sum_exp = for_each_query(DType::f32);
  if (name == ir::kAttentionWithStatistics) {
    attention.shift = for_each_query(attention.query.type.dtype);
    attention.norm = for_each_query(attention.query.type.dtype);
  }
  out.add(attention, name, flops_of(attention, settings));
  return results;
}

void lower_grouped_product(CommandBuilder& out, const std::string& name,
                           std::span<const View> operands, const View& result) {
  using enum GroupedMatmul::Axis;
  const View& a = operands[0];
  const bool splits_rows = name == ir::kGroupedRows;
  out.add(GroupedMatmul{splits_rows ? rows : depth, splits_rows ? a : a.transposed({1, 0}),
                        operands[1], operands[2], result},
          name, 2 * a.type.numel() * result.type.shape.back());
}

void lower_resampling(CommandBuilder& out, const ir::Attributes& attributes,
                      std::span<const View> operands, const View& result) {
  const View& operand = operands[ir::resampled_operand(attributes)];
  const bool is_gradient = ir::is_gradient(attributes);
  out.add(Resample{operand, operands[1], operands[2], result,
                   static_cast<int>(attributes.integer("axis")), is_gradient},
          attributes.text("name"),
          2 * (is_gradient ? operand : result).type.numel() * operands[2].type.shape[0]);
}

void lower_convolution(CommandBuilder& out, const ir::Attributes& attributes,
                       std::span<const View> operands, std::span<const View> results) {
  using enum Convolution::Kind;
  using Computes = Convolution::Computes;
  const std::string& name = attributes.text("name");
  const bool convolves = name.starts_with("convolution");
  const bool is_gradient = ir::is_gradient(attributes);
  Convolution command{.kind = convolves                  ? convolution
                              : name.starts_with("avg_") ? avg_pool
                                                         : max_pool,
                      .input = operands[0],
                      .window = attributes.integers("window"),
                      .stride = attributes.integers("stride"),
                      .padding = attributes.integers("padding"),
                      .dilation = attributes.integers("dilation"),
                      .groups = attributes.integer("groups")};
  if (convolves) command.weight = operands[1];
  if (is_gradient) command.d_output = operands.back();
  const std::int64_t taps =
      command.d_output.value_or(results[0]).type.numel() * numel(command.window);
  const auto add = [&](Computes computes, const View& result) {
    command.computes = computes;
    command.result = result;
    out.add(command, name, convolves ? 2 * taps * operands[1].type.shape[1] : taps);
  };

  if (!is_gradient) return add(Computes::output, results[0]);
  const ir::Integers& wanted = attributes.integers("wanted");
  if (wanted[0] != 0) add(Computes::d_input, results[0]);
  if (convolves && wanted[1] != 0) add(Computes::d_weight, results.back());
}

}  // namespace gradatim::lowering
