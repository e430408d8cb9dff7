// The ops of the IR, and what each one means.
#pragma once

#include <gradatim/base.h>

#include <optional>

namespace gradatim::ir {

// Nothing is implicit: operands have one dtype, and those of a pointwise op one shape. Attributes
// are in brackets. Integer arithmetic wraps around. f16 and bf16 can be made (constant), moved
// (views, concat, gather, select), converted and read by a contract, but not computed in.
enum class OpKind : std::uint8_t {
  // [dtype, shape, value]: every element is `value`, a real for floating dtypes and otherwise an
  // integer, taken to `dtype` as by convert from f64 or i64.
  constant,
  // [shape, axis]: i64, each element's position along `axis`.
  iota,
  // (key: i64[]) [dtype, shape]: uniform on [0, 1). With (x0, x1) the Threefry-2x32-20 of the
  // element's row-major index under `key`, both given low word first, an f32 is (x0 >> 8) / 2^24
  // and an f64 is ((x0 << 32 | x1) >> 11) / 2^53. A part of a larger tensor has a second operand:
  // an i64 of its shape, with each element's index in the whole.
  random,

  // [dtype]. To bool is x != 0. Float to integer truncates, saturates and takes NaN to 0; integer
  // to integer wraps; the rest round to nearest even. To and from f16 and bf16 goes through f32.
  convert,
  neg,
  abs,
  floor,
  ceil,
  round,  // Halves go to even.
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  bit_not,

  add,
  sub,
  mul,
  // On integers both truncate, and give 0 for a zero divisor. On floats rem is C's fmod.
  div,
  rem,
  pow,
  // (y, x): the angle of the point (x, y), as C's atan2 gives it.
  atan2,
  // NaN wins. Between 0 and -0 the choice is free.
  maximum,
  minimum,
  bit_and,
  bit_or,
  bit_xor,
  eq,
  ne,
  lt,
  le,
  // (condition: bool, if_true, if_false)
  select,

  // [axes], ascending. Reduced axes stay, with extent 1. Floats are summed in f64, and may be
  // rounded between one axis and the next. NaN wins the extremes, whose axes may not be empty.
  reduce_sum,
  reduce_max,
  reduce_min,
  // [axis]: inclusive. Floats are summed in f64.
  cumsum,
  // [axis, descending, size]: i64, the positions along `axis` of the first `size` elements in
  // sorted order. Equal elements keep their order. NaN is the largest, and 0 equals -0.
  sort,
  // (a, b) [spec]: a sum of products, as in einsum: "bmk,bkn->bmn". Labels are letters, and each
  // occurs in at least two of the three terms, once in each. In place of f32 either operand may be
  // f16 or bf16, and the sum and the result are f32 all the same. If both have that type, [dtype]
  // may name it: the f32 sum is then rounded to it. Only the compiler makes these forms.
  contract,

  // [shape]
  reshape,
  // [shape]: the same rank; only axes of extent 1 change.
  broadcast,
  // [order]: axis i of the result is axis order[i] of the operand.
  transpose,
  // [axis, start, size, step]: positions start + i * step for i < size. The step may be negative.
  slice,
  // (parts...) [axis]
  concat,
  // (parts...): the parts along a new first axis. A scan reads them where they lie.
  stack,
  // (x, indices: i64) [axis]: shaped like the indices, which match x on every other axis.
  // An index outside x is an error, raised before any store. [checked=1] says that an earlier op
  // has already checked these indices.
  gather,
  // (x, indices: i64, updates) [axis]: x plus the updates, added in row-major order where gather
  // would read them. Indices are checked likewise.
  scatter_add,

  stop_gradient,
  // (x, heir): x, whose gradient goes to `heir` in its place. A state that is read after an
  // assignment is such a value.
  redirect_gradient,
  // [mesh, spec]: its operand, which is to be split over a mesh of devices. See marking.h.
  mark_sharding,
  // (xs...): each result is its operand. No pass sees through it, so what reads a result is merged
  // with nothing that reads an operand, and runs after all the operands are made.
  optimization_barrier,
  // (input, value), no result: when the graph ends, that input's memory holds `value`. Every read
  // of the input, before or after, sees the old value. An input is stored to at most once.
  store,
  // (condition: bool[]) [text], no result: if false, an error with that text, before any store.
  // [nan=1] marks those that the compiler adds to look for NaNs.
  check,
  // (x) [text], no result: writes the text and the first elements to stderr.
  print,

  // The next five are in the graph that every rank of a job runs, and the compiler makes them.
  // i64[]: the number of this rank.
  rank,
  // (x) [ranks]: every rank's x, along a new first axis.
  all_gather,
  // (x) [ranks]: this rank's share of the sum of every rank's x, on one axis. The elements are
  // shared out in order, ceil(numel / ranks) to each, and zeros make up the number.
  reduce_scatter,
  // (x[n] or x[ranks,n]) [ranks]: starts to send x, or row i of it, to each rank i. Row i of the
  // result will be what rank i has sent here. Only a wait may read it.
  exchange,
  // (an exchange's result, its operand): the first, once it has arrived.
  wait,

  // (operands...) with a body: means its body, whose origins are relative to the call's.
  call,
  // Like call, but its gradient computes the body again, behind an optimization_barrier.
  checkpoint,
  // (carries..., xs..., consts...) [length, reverse] with a body: see scan.h. For lowering, a
  // pass may add more attributes: see lowering/lower_scan.h.
  scan,
  // (operands...) [parts, operand_axes, result_axes] with a body, which runs once for each part.
  // It gets an equal share of each operand along that one's axis, or all of it if the axis is -1.
  // The results are its outputs, joined along theirs.
  parallel,
  // (operands...) [name, ...] with a body: means its body. The compiler may know a faster way.
  composite,
  // (operands...) with a body: means its body, which runs as one generated loop nest.
  fusion,
};

inline constexpr int kOpKindCount = static_cast<int>(OpKind::fusion) + 1;

enum class OpClass : std::uint8_t { source, pointwise, reduction, view, other };

// The dtypes that an op computes on.
enum class Accepts : std::uint8_t {
  anything,
  computable,  // All but f16 and bf16.
  number,      // Neither those nor bool.
  floating,    // f32 and f64.
  bits,        // Integers and bool.
};

inline constexpr int kVariadic = -1;

struct OpInfo {
  std::string_view name;
  OpClass op_class;
  int arity;
  Accepts accepts;
};

// Whether the op has a side effect in place of a result. No body holds one.
constexpr bool is_effect(OpKind kind) {
  return kind == OpKind::store || kind == OpKind::check || kind == OpKind::print;
}

// Whether the op has a meaning only in a job of several ranks.
constexpr bool needs_ranks(OpKind kind) { return kind >= OpKind::rank && kind <= OpKind::wait; }

constexpr bool has_body(OpKind kind) { return kind >= OpKind::call; }

// Whether the op runs its body repeatedly, which passes therefore treat as a graph of its own.
constexpr bool is_loop(OpKind kind) { return kind == OpKind::scan || kind == OpKind::parallel; }

const OpInfo& info(OpKind kind);

// Whether the op's results need no memory of their own.
inline bool is_alias(OpKind kind) {
  return info(kind).op_class == OpClass::view || kind == OpKind::stack ||
         kind == OpKind::optimization_barrier || kind == OpKind::wait;
}

std::optional<OpKind> parse_op_kind(std::string_view name);

}  // namespace gradatim::ir
