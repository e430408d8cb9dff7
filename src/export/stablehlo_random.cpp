#include <array>

#include "export/stablehlo_ops.h"

namespace gradatim::stablehlo {
namespace {

// Words are i32, whose sums wrap around as unsigned ones would.
using Words = std::array<Value, 2>;

Value shift_right(Writer& out, const Value& x, int bits) {
  return out.map("shift_right_logical", {x, out.like(x, bits)});
}

Value shift_left(Writer& out, const Value& x, int bits) {
  return out.map("shift_left", {x, out.like(x, bits)});
}

// The low word first.
Words split(Writer& out, const Value& x) {
  return {out.convert(x, DType::i32), out.convert(shift_right(out, x, 32), DType::i32)};
}

Value widen(Writer& out, const Value& word) {
  const Value wide = out.convert(word, DType::i64);
  return out.map("and", {wide, out.like(wide, std::int64_t{0xffff'ffff})});
}

Words threefry(Writer& out, const Words& key, const Words& counter) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr std::int32_t kParity = 0x1bd1'1bda;
  const std::array keys = {
      key[0], key[1],
      out.map("xor", {out.map("xor", {key[0], key[1]}), out.like(key[0], kParity)})};
  const auto plus = [&](const Value& x, const Value& one) {
    return out.map("add", {x, out.broadcast(one, x.type.shape)});
  };

  Value x0 = plus(counter[0], keys[0]);
  Value x1 = plus(counter[1], keys[1]);
  for (int round = 0; round < 20; ++round) {
    const int bits = kRotations[round % 8];
    x0 = out.map("add", {x0, x1});
    x1 = out.map("xor",
                 {out.map("or", {shift_left(out, x1, bits), shift_right(out, x1, 32 - bits)}), x0});
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    x0 = plus(x0, keys[injection % 3]);
    x1 = plus(x1, plus(keys[(injection + 1) % 3], out.like(key[0], injection)));
  }
  return {x0, x1};
}

}  // namespace

Value translate_random(Writer& out, const Values& operands, const ir::Type& type) {
  const Value index =
      operands.size() > 1 ? operands[1] : out.reshape(out.iota({type.numel()}, 0), type.shape);
  const Words key = split(out, operands[0]);
  const auto [x0, x1] = threefry(out, key, split(out, index));

  const bool is_single = type.dtype == DType::f32;
  const Value bits =
      is_single
          ? shift_right(out, x0, 8)
          : shift_right(out, out.map("or", {shift_left(out, widen(out, x0), 32), widen(out, x1)}),
                        11);
  return out.map("multiply", {out.convert(bits, type.dtype),
                              out.constant(type, is_single ? 0x1p-24 : 0x1p-53)});
}

}  // namespace gradatim::stablehlo
