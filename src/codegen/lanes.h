// Arithmetic notation for emitting LLVM instructions, so that numerical code reads as formulas and
// need not include LLVM.
#pragma once

#include <gradatim/base.h>

#include <initializer_list>
#include <variant>

namespace llvm {
class IRBuilderBase;
class Value;
}  // namespace llvm

namespace gradatim::codegen {

// The flag on a module that may use AVX-512 instructions by name.
inline constexpr const char* kAvx512Flag = "gradatim.avx512";
// Likewise, for the conversions of bf16 and f16, and for a maximum and a minimum in which NaN wins.
inline constexpr const char* kHalvesFlag = "gradatim.halves";
inline constexpr const char* kExtremesFlag = "gradatim.extremes";

// A scalar or a vector in the function being built. As in C++, the dtype picks the instruction:
// u8 and bool are unsigned, the other integers signed.
class Lanes {
 public:
  Lanes(llvm::IRBuilderBase& builder, llvm::Value* value, DType dtype)
      : builder_(&builder), value_(value), dtype_(dtype) {}

  llvm::IRBuilderBase& builder() const { return *builder_; }
  llvm::Value* value() const { return value_; }
  DType dtype() const { return dtype_; }
  bool is_constant() const;

 private:
  llvm::IRBuilderBase* builder_;
  llvm::Value* value_;
  DType dtype_;
};

// Lanes, or a number that takes on the type of the lanes it meets. Converts implicitly, so that
// `2 * x + 1` can be written. Of the operands of one function, at least one must be lanes.
class Operand {
 public:
  Operand(Lanes lanes) : content_(lanes) {}
  Operand(double number) : content_(number) {}
  Operand(std::integral auto number) : content_(static_cast<std::int64_t>(number)) {}

  // Null for a number.
  const Lanes* lanes() const { return std::get_if<Lanes>(&content_); }
  Lanes like(Lanes model) const;

 private:
  std::variant<Lanes, double, std::int64_t> content_;
};

// `number` in every lane of the type of `model`.
inline Lanes constant(Lanes model, Operand number) { return number.like(model); }
// A scalar, repeated to the width of `model`.
Lanes splat(Lanes scalar, Lanes model);

Lanes operator-(Lanes x);
Lanes operator+(Operand a, Operand b);
Lanes operator-(Operand a, Operand b);
Lanes operator*(Operand a, Operand b);
// On integers, these two trap where C++'s would. On floats, % is fmod.
Lanes operator/(Operand a, Operand b);
Lanes operator%(Operand a, Operand b);

Lanes operator~(Lanes x);
Lanes operator&(Operand a, Operand b);
Lanes operator|(Operand a, Operand b);
Lanes operator^(Operand a, Operand b);
Lanes operator<<(Operand a, Operand count);
// Shifts in zeros, whatever the dtype.
Lanes operator>>(Operand a, Operand count);
// Shifts in copies of the sign.
Lanes signed_shift_right(Operand a, Operand count);
// The high word of the pair (high, low) shifted left by `count` modulo the size of a word.
Lanes funnel_shift_left(Operand high, Operand low, Operand count);

// NaN is unequal to everything, and neither less nor greater.
Lanes operator==(Operand a, Operand b);
Lanes operator!=(Operand a, Operand b);
Lanes operator<(Operand a, Operand b);
Lanes operator<=(Operand a, Operand b);
inline Lanes operator>(Operand a, Operand b) { return b < a; }
inline Lanes operator>=(Operand a, Operand b) { return b <= a; }
inline Lanes is_nan(Lanes x) { return Operand(x) != x; }
Lanes select(Lanes condition, Operand if_true, Operand if_false);

// These two pass a NaN in `x` on, and take one instruction.
inline Lanes at_least(Lanes x, Operand bound) { return select(bound > x, bound, x); }
inline Lanes at_most(Lanes x, Operand bound) { return select(bound < x, bound, x); }

Lanes abs(Lanes x);
Lanes floor(Lanes x);
Lanes ceil(Lanes x);
Lanes round_to_even(Lanes x);
Lanes sqrt(Lanes x);
Lanes copy_sign(Operand magnitude, Lanes sign);
// a * b + c, rounded once where the processor can.
Lanes mul_add(Operand a, Operand b, Operand c);

// x * 2^exponent, for an exponent that is a whole number of x's dtype. Only some targets have the
// instruction, and only for some types.
bool has_native_scale(Lanes x);
Lanes native_scale(Lanes x, Lanes exponent);

// Some targets have one instruction for each of these: f32 to and from bf16 or f16, rounding to
// nearest even, and the larger or the smaller of two f32, where NaN wins.
bool has_native_halves(Lanes x);
Lanes native_narrow(Lanes x, DType half);
Lanes native_widen_f16(Lanes x);
bool has_native_extremes(Lanes x);
Lanes native_maximum(Lanes a, Lanes b);
Lanes native_minimum(Lanes a, Lanes b);

// static_cast, to anything but bool. A float outside an integer's range gives a lane that may only
// be selected away. f16 and bf16 count as unsigned integers of 16 bits.
Lanes cast(Lanes x, DType dtype);
// The same bits, as another dtype of their size.
Lanes bit_cast(Lanes x, DType dtype);

// Calls a pure C function on each lane in turn. linker.cpp must list it.
Lanes call_per_lane(const char* function, std::initializer_list<Lanes> arguments);

// The same value. On x86, LLVM does not merge a float's computation with what reads it from here.
Lanes fenced(Lanes x);

}  // namespace gradatim::codegen
