// A program as plain data: commands over numbered buffers. It is all that a back end is given.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/boxed.h"
#include "lowering/kernel.h"
#include "lowering/view.h"

namespace gradatim::lowering {

// Runs a kernel on every element of `shape`, to which the tensors broadcast. With an `axis`, the
// kernel's rows lie along it.
struct LoopNest {
  Kernel kernel;
  Shape shape;
  std::optional<int> axis;
  std::vector<View> tensors;
};

// The contract op. With `accumulate` it adds to the result, whose rows are dense.
struct Matmul {
  std::string spec;
  View a, b, result;
  bool accumulate = false;

  // Only a CPU's `legalize` sets the rest. Whether a and b are rounded to bf16 as they are read.
  bool rounds_a = false, rounds_b = false;
  // The copy of b that a Pack made, which is read in its place.
  std::optional<View> packed_b;
  // Pointwise, over the result's two axes. It runs on each block that is complete.
  std::optional<LoopNest> epilogue;
};

// Copies a matrix into the layout in which a CPU's products read it, and into the copy's dtype.
struct Pack {
  View matrix, copy;
  // Whether elements are rounded to bf16 on the way.
  bool rounds = false;
  // A right operand is cut into blocks of this depth. It is 0 for a left one.
  std::int64_t depth_block = 0;
};

// A matrix product for each group. `offsets` is an i64 list of where each group ends along one
// axis. An offset counts as at least the one before it, and at most the extent. The result's rows
// are dense, and it is zero where no group adds to it.
struct GroupedMatmul {
  enum class Axis : std::uint8_t {
    rows,   // result[m, n] = a[m, k] b[group, k, n]
    depth,  // result[group, m, n] = a[m, k] b[k, n]
  };

  Axis axis;
  View a, b, offsets, result;
};

// Attention, or with `d_output` its gradient. Tensors are [batch, heads, length, width].
struct Attention {
  View query, key, value;
  // As in ir/attention.h.
  Boxed<View> mask, documents, random_key;
  // The forward pass writes these. A gradient reads those that it is given.
  Boxed<View> output, log_sum_exp;
  // What a CPU passes on in place of those, for each query. A weight is exp(score - shift) * norm.
  // `mean` is that of the weights' gradients, and only a gradient has it.
  Boxed<View> shift, norm, mean;
  Boxed<View> d_output;
  // Those that are wanted.
  Boxed<View> d_query, d_key, d_value;
  double scale = 1;
  bool causal = false;
  std::int64_t window = 0;
  double dropout = 0;
  // Whether the operands of its products may be rounded to bf16.
  bool may_round = false;
  // Dropout numbers the scores from here, so that ranks draw what one would for the whole batch.
  std::int64_t first_score = 0;
};

// Convolution or pooling of [batch, channels, height, width] images, or one of its gradients. All
// its tensors are dense, unless a pass has chosen their layout. The result is f32.
struct Convolution {
  enum class Kind : std::uint8_t { convolution, max_pool, avg_pool };
  enum class Computes : std::uint8_t { output, d_input, d_weight };

  Kind kind;
  Computes computes;
  View input;
  std::optional<View> weight, d_output;
  View result;
  // [height, width]
  Shape window, stride, padding, dilation;
  std::int64_t groups = 1;
};

// The composite of tensor/resampling.h, or if `is_transposed`, its gradient.
struct Resample {
  View operand, positions, weights, result;
  int axis;
  bool is_transposed;
};

// These two fail on an index outside the table, unless an earlier command `has_checked` them.
struct Gather {
  View table, indices, result;
  int axis;
  bool has_checked;
};

struct ScatterAdd {
  View table, indices, updates;
  int axis;
  bool has_checked;
};

// The result may coincide with the operand.
struct Cumsum {
  View operand, result;
  int axis;
};

// The sort op. The result's extent along the axis says how many positions are wanted.
struct Sort {
  View operand, result;
  int axis;
  bool descending;
};

// Between ranks. An exchange only starts: both its tensors are in use until the wait. After an
// error all-reduce, if any rank's run has failed, every rank's has.
struct Collective {
  enum class Kind : std::uint8_t { exchange, wait, error_all_reduce };

  Kind kind;
  std::optional<View> sent, received;
};

struct Check {
  View condition;
  Error::Code code;
  std::string message;
};

// The value is dense.
struct Print {
  View value;
  std::string label;
};

struct CommandList;

// Runs a body once for each round: the steps of a scan in order, or independent parts.
struct Repeat {
  enum class Order : std::uint8_t { forward, reverse, parallel };

  // What one input of the body is: a tensor whose start moves by `step` bytes in each round, or
  // else a tensor for each round.
  struct Binding {
    std::vector<View> tensors;
    std::int64_t step = 0;

    Address in_round(std::int64_t round) const;
  };

  // Its arena is this command's scratch, which has one for each round that is parallel.
  std::shared_ptr<CommandList> body;
  std::vector<Binding> bindings;
  std::int64_t rounds;
  Order order;
  // Whether a pass has chosen to make the whole loop one kernel.
  bool is_native = false;
  // An arena of up to so many bytes lies on the chip, and needs no scratch.
  std::int64_t on_chip_bytes = -1;
};

// All the memory that a command uses, but for its scratch. A tensor that it updates is in both
// lists. They point into the command.
struct Accesses {
  using Views = SmallVector<const View*, 16>;

  Views reads, writes;
};

struct Command {
  using Operation =
      std::variant<LoopNest, Matmul, Pack, GroupedMatmul, Attention, Convolution, Resample, Gather,
                   ScatterAdd, Cumsum, Sort, Collective, Check, Print, Repeat>;

  Accesses accesses() const;
  // Copies of those.
  std::vector<View> reads() const;
  std::vector<View> writes() const;
  bool may_fail() const;

  Operation operation;
  // For people to read.
  std::string name;
  ir::Origin origin;
  std::int64_t flops = 0;
  // Working space in the arena, which it alone uses.
  std::optional<View> scratch;
  // Whether it runs at the same time as the command before it.
  bool is_concurrent = false;
};

// A deep model has tens of thousands, and each is as large as the largest operation.
static_assert(sizeof(Command) <= 640, "box the members that are seldom set");

struct Buffer {
  enum class Space : std::uint8_t { input, output, arena, constant };

  Space space;
  // The number of an input or output, the offset in the arena, or the bits of a constant's only
  // element. The inputs of a body are numbered by its bindings.
  std::int64_t at = 0;
  std::int64_t bytes = 0;
  // Divides its address, in every round.
  std::int64_t alignment = 1;
  // Whether a run that fails must leave it as it was.
  bool is_guarded = false;
  // Of a program's input: whether it stays on the device from run to run.
  bool is_resident = false;
};

struct CommandList {
  bool may_fail() const;
  // The largest power of two that is known to divide the address of a view's first element.
  std::int64_t alignment_of(const View& view) const;

  // Of the buffers that it places itself.
  std::int64_t alignment = 1;
  std::vector<Buffer> buffers;
  std::vector<Command> commands;
  std::int64_t arena_bytes = 0;
};

// Whether the command, or one in its body, is of one of these kinds.
template <class... Kinds>
bool contains(const Command& command) {
  if (const auto* repeat = std::get_if<Repeat>(&command.operation))
    return std::ranges::any_of(repeat->body->commands, contains<Kinds...>);
  return (std::holds_alternative<Kinds>(command.operation) || ...);
}

}  // namespace gradatim::lowering
