#include "export/mlir.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <ranges>

#include "base/dtype.h"
#include "ir/interpreter.h"

namespace gradatim::stablehlo {
namespace {

std::string_view element_name(DType dtype) {
  return dtype == DType::boolean ? "i1" : dtype == DType::u8 ? "ui8" : to_string(dtype);
}

std::string list(const auto& items, auto spell_one) {
  return fmt::to_string(fmt::join(items | std::views::transform(spell_one), ", "));
}

std::string literal(DType dtype, Scalar number) {
  ir::Array element = ir::Array::of({dtype, {}});
  std::visit(
      [&]<class T>(T value) {
        if constexpr (std::floating_point<T>) {
          element.set_real(0, value);
        } else {
          element.set_integer(0, value);
        }
      },
      number.value);
  if (dtype == DType::boolean) return element.integer(0) != 0 ? "true" : "false";
  if (!is_floating(dtype)) return std::to_string(element.integer(0));
  if (std::isfinite(element.real(0)))
    return fmt::format("{:.{}e}", element.real(0), dtype == DType::f64 ? 16 : 8);
  // MLIR spells the others only by their bits.
  std::uint64_t bits = 0;
  std::memcpy(&bits, element.bytes.data(), element.bytes.size());
  return fmt::format("0x{:X}", bits);
}

}  // namespace

std::string spell(const ir::Type& type) {
  return fmt::format("tensor<{}{}{}>", fmt::join(type.shape, "x"), type.shape.empty() ? "" : "x",
                     element_name(type.dtype));
}

std::string spell(const ir::Integers& integers) {
  return integers.empty() ? "array<i64>" : fmt::format("array<i64: {}>", fmt::join(integers, ", "));
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    quoted += is_plain ? std::string(1, c) : fmt::format("\\{:02X}", static_cast<unsigned char>(c));
  }
  return quoted + '"';
}

// Such as "backward/layers.3.mlp/mul": XLA's profiles cut a name at its slashes.
void Writer::locate(const ir::Origin& origin, std::string_view op) {
  const std::string name = fmt::format("{}/{}{}{}", ir::to_string(origin.phase), origin.scope,
                                       origin.scope.empty() ? "" : "/", op);
  const std::string line =
      origin.file.empty() ? ""
                          : fmt::format("({}:{}:0)", quote(origin.file), std::max(origin.line, 0));
  location_ = fmt::format(" loc({}{})", quote(name), line);
}

Value Writer::fresh(ir::Type type) { return {fmt::format("%v{}", next_++), std::move(type)}; }

Values Writer::add(const Op& op) {
  const std::string location = location_;
  Values results;
  for (const ir::Type& type : op.results) results.push_back(fresh(type));
  text_ += indent_ + list(results, &Value::name) + (results.empty() ? "" : " = ");
  text_ +=
      fmt::format("\"{}{}\"({})", op.name.find('.') == std::string_view::npos ? "stablehlo." : "",
                  op.name, list(op.operands, &Value::name));
  for (const Block& region : op.regions) {
    text_ += &region == &op.regions.front() ? " (" : ", ";
    add_region(region, op.block_types);
  }
  if (!op.regions.empty()) text_ += ')';
  if (!op.attributes.empty()) text_ += " {" + op.attributes + "}";

  const auto type_name = [](const Value& value) { return spell(value.type); };
  text_ += fmt::format(" : ({}) -> ({}){}\n", list(op.operands, type_name),
                       list(results, type_name), location);
  location_ = location;
  return results;
}

void Writer::add_region(const Block& block, const std::vector<ir::Type>& types) {
  Values arguments;
  for (const ir::Type& type : types) arguments.push_back(fresh(type));
  text_ += fmt::format("{{\n{}^bb0({}):\n", indent_, list(arguments, [](const Value& value) {
                         return value.name + ": " + spell(value.type);
                       }));
  const std::string outer = std::exchange(indent_, indent_ + "  ");
  add_return("return", block(arguments));
  indent_ = outer;
  text_ += indent_ + "}";
}

Value Writer::add(std::string_view name, Values operands, ir::Type result, std::string attributes) {
  return add({name, std::move(operands), {std::move(result)}, std::move(attributes)}).front();
}

Value Writer::constant(const ir::Type& type, Scalar number) {
  const ir::Type one{type.dtype, {}};
  const std::string value =
      fmt::format("value = dense<{}> : {}", literal(type.dtype, number), spell(one));
  return broadcast(add("constant", {}, one, value), type.shape);
}

Value Writer::iota(const Shape& shape, std::int64_t axis) {
  return add("iota", {}, {DType::i64, shape}, fmt::format("iota_dimension = {} : i64", axis));
}

Value Writer::map(std::string_view name, const Values& operands) {
  return add(name, operands, operands.front().type);
}

Value Writer::compare(std::string_view direction, const Value& a, const Value& b) {
  return add("compare", {a, b}, {DType::boolean, a.type.shape},
             fmt::format("comparison_direction = #stablehlo<comparison_direction {}>", direction));
}

Value Writer::select(const Value& condition, const Value& if_true, const Value& if_false) {
  return add("select", {condition, if_true, if_false}, if_true.type);
}

Value Writer::convert(const Value& x, DType dtype) {
  if (x.type.dtype == dtype) return x;
  Value converted = add("convert", {x}, {dtype, x.type.shape});
  if (is_half(x.type.dtype) && dtype == DType::f32) converted.widened_from = x.type.dtype;
  return converted;
}

Value Writer::reshape(const Value& x, const Shape& shape) {
  if (x.type.shape == shape) return x;
  Value reshaped = add("reshape", {x}, {x.type.dtype, shape});
  reshaped.is_half_product = x.is_half_product;
  return reshaped;
}

Value Writer::broadcast(const Value& x, const Shape& shape) {
  if (x.type.shape == shape) return x;
  ir::Integers axes(x.type.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return add("broadcast_in_dim", {x}, {x.type.dtype, shape},
             "broadcast_dimensions = " + spell(axes));
}

Value Writer::transpose(const Value& x, const ir::Integers& order) {
  if (std::ranges::is_sorted(order)) return x;
  ir::Type type{x.type.dtype, {}};
  for (const std::int64_t axis : order) type.shape.push_back(x.type.shape[axis]);
  return add("transpose", {for_transposing(x)}, type, "permutation = " + spell(order));
}

// On a CPU, XLA folds a transposition into the product before it, and then has no kernel for a
// half product in that layout (jaxlib 0.10).
Value Writer::for_transposing(const Value& x) {
  return x.is_half_product ? add("optimization_barrier", {x}, x.type) : x;
}

Value Writer::reduce(std::string_view combine, const Value& x, const Value& first,
                     const ir::Integers& axes) {
  ir::Type type = x.type;
  for (const std::int64_t axis : axes | std::views::reverse)
    type.shape.erase(type.shape.begin() + axis);
  return add({"reduce",
              {x, first},
              {type},
              "dimensions = " + spell(axes),
              {combiner(combine)},
              {first.type, first.type}})
      .front();
}

Writer::Block Writer::combiner(std::string_view name) {
  return [this, name](const Values& elements) { return Values{map(name, elements)}; };
}

}  // namespace gradatim::stablehlo
