#include "compiler/host_symbols.h"

#include <llvm/ADT/APFloat.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <map>

#include "base/half.h"
#include "kernel/abi.h"

namespace gradatim::simulated_gpu {
namespace {

// The host passes a 16-bit float in the low bits of a floating-point register.
float in_register(std::uint32_t bits) { return std::bit_cast<float>(bits); }

float narrow_to_bf16(float value) { return in_register(f32_to_bf16(value)); }
float narrow_to_f16(float value) { return in_register(f32_to_f16(value)); }
float widen_f16(float half) { return f16_to_f32(std::bit_cast<std::uint32_t>(half) & 0xffff); }

template <const llvm::fltSemantics& (*kFormat)()>
float narrow_f64(double value) {
  llvm::APFloat number(value);
  bool inexact = false;
  number.convert(kFormat(), llvm::APFloat::rmNearestTiesToEven, &inexact);
  return in_register(number.bitcastToAPInt().getZExtValue());
}

template <typename Function>
std::uintptr_t address_of(Function* function) {
  return reinterpret_cast<std::uintptr_t>(function);
}

}  // namespace

// Besides the runtime, these are what LLVM calls where the host lacks an instruction that a card
// has. Functions such as sin are left out: a card has them only as approximations, or not at all.
std::uintptr_t host_symbol(std::string_view name) {
  using Unary = double(double);
  using Binary = double(double, double);
  static const std::map<std::string_view, std::uintptr_t> kSymbols{
      {runtime::kTranslate, address_of(runtime::translate)},
      {runtime::kReadRegister, address_of(runtime::read_register)},
      {runtime::kBlockBarrier, address_of(runtime::block_barrier)},
      {runtime::kWarpBarrier, address_of(runtime::warp_barrier)},
      {runtime::kShuffleButterfly, address_of(runtime::shuffle_butterfly)},
      {runtime::kTrap, address_of(runtime::trap)},
      {"memcpy", address_of(::memcpy)},
      {"memmove", address_of(::memmove)},
      {"memset", address_of(::memset)},
      {"floorf", address_of(::floorf)},
      {"floor", address_of<Unary>(::floor)},
      {"ceilf", address_of(::ceilf)},
      {"ceil", address_of<Unary>(::ceil)},
      {"truncf", address_of(::truncf)},
      {"trunc", address_of<Unary>(::trunc)},
      {"roundf", address_of(::roundf)},
      {"round", address_of<Unary>(::round)},
      // Kernels run in the default rounding mode, where rint takes halves to even.
      {"roundevenf", address_of(::rintf)},
      {"roundeven", address_of<Unary>(::rint)},
      {"rintf", address_of(::rintf)},
      {"rint", address_of<Unary>(::rint)},
      {"fminf", address_of(::fminf)},
      {"fmin", address_of<Binary>(::fmin)},
      {"fmaxf", address_of(::fmaxf)},
      {"fmax", address_of<Binary>(::fmax)},
      {"fmaf", address_of(::fmaf)},
      {"fma", address_of<double(double, double, double)>(::fma)},
      {"__extendhfsf2", address_of(widen_f16)},
      {"__truncsfhf2", address_of(narrow_to_f16)},
      {"__truncsfbf2", address_of(narrow_to_bf16)},
      {"__truncdfhf2", address_of(narrow_f64<llvm::APFloat::IEEEhalf>)},
      {"__truncdfbf2", address_of(narrow_f64<llvm::APFloat::BFloat>)}};
  const auto found = kSymbols.find(name);
  return found == kSymbols.end() ? 0 : found->second;
}

}  // namespace gradatim::simulated_gpu
