// The scan takes a chunk of tokens a step, so that its work is matrix products and the gradient
// needs a state for each chunk only. What the tokens of a chunk write depends on what the earlier
// ones wrote, which is a triangular system; it does not involve the state, and is inverted first.
#include "nn/delta_rule.h"

#include <gradatim/checkpoint.h>
#include <gradatim/ops.h>
#include <gradatim/scan.h>

#include <algorithm>

#include "nn/widen.h"

namespace gradatim::nn {
namespace {

constexpr std::int64_t kDeltaChunk = 32;
// Far below f32's precision. Smaller factors would make subnormal numbers, which are slow.
constexpr double kLeastLogDecay = -30;

// All are [chunks, batch, heads, ...], and a step of the scan sees them without the first axis.
struct DeltaChunks {
  // [chunk, width]
  Tensor query, key, value;
  // [chunk, chunk]. The first turns the tokens' errors into what they write, and the second that
  // into what they read of it.
  Tensor writes, reads;
  // [chunk, 1]: the decay from before the chunk to each token, and from each token to its end.
  Tensor from_start, to_end;
  void fields(auto& visit) {
    visit("query", query);
    visit("key", key);
    visit("value", value);
    visit("writes", writes);
    visit("reads", reads);
    visit("from_start", from_start);
    visit("to_end", to_end);
  }
};

// [batch, length, heads, width] to [chunks, batch, heads, chunk, width]. Tokens of zeros fill the
// last chunk, and leave the state as it is.
Tensor in_chunks(const Tensor& x, std::int64_t chunk) {
  const std::int64_t missing = (chunk - x.size(1) % chunk) % chunk;
  const Tensor whole = missing > 0 ? pad(x, 1, 0, missing) : x;
  return permute(reshape(whole, {x.size(0), -1, chunk, x.size(2), x.size(3)}), {1, 0, 3, 2, 4});
}

// The tokens that fill the last chunk go on with its last text.
Tensor positions_in_chunks(const Tensor& positions, std::int64_t chunk) {
  Tensor rows = positions.rank() == 1 ? unsqueeze(positions, 0) : positions;
  const std::int64_t length = rows.size(1);
  if (const std::int64_t rest = length % chunk; rest > 0)
    rows = concat({rows, slice(rows, 1, length - 1, length) + 1 + arange(chunk - rest)}, 1);
  return in_chunks(unsqueeze(unsqueeze(rows, -1), -1), chunk);
}

Tensor decay_where(const Tensor& is_seen, const Tensor& log_decay) {
  return where(is_seen & ~(log_decay < kLeastLogDecay), exp(minimum(log_decay, 1)), 0);
}

// The inverse of I + a, of which only the part below the diagonal is read. The inverses of the
// diagonal blocks give those of blocks twice their size, which takes a few products where
// substitution would take a step for each row.
Tensor inverse_of_unit_lower(const Tensor& a) {
  const Tensor column = arange(a.size(-1));
  const Tensor row = unsqueeze(column, 1);
  const auto corners = [&](std::int64_t block) {
    const Tensor i = floor_divide(row, block);
    return where((remainder(i, 2) == 1) & (floor_divide(column, block) == i - 1), a, 0);
  };
  Tensor inverse = astype(row == column, a.dtype()) - corners(1);
  for (std::int64_t block = 2; block < a.size(-1); block *= 2)
    inverse -= matmul(inverse, matmul(corners(block), inverse));
  return inverse;
}

DeltaChunks prepare_chunks(const DeltaRuleInputs& inputs, std::int64_t chunk) {
  const Tensor query = in_chunks(inputs.query, chunk);
  const Tensor key = in_chunks(inputs.key, chunk);
  const Tensor beta = in_chunks(unsqueeze(inputs.beta, -1), chunk);
  const Tensor log_decay = cumsum(in_chunks(unsqueeze(inputs.log_decay, -1), chunk), -2);
  const Tensor positions = positions_in_chunks(inputs.positions, chunk);

  // A token sees back to the start of its text.
  const Tensor index = unsqueeze(arange(chunk), 1);
  const Tensor distance = index - arange(chunk);
  const Tensor is_seen = (distance >= 0) & (distance <= positions);
  const Tensor decay = decay_where(is_seen, log_decay - transpose(log_decay));

  // The decays scale the system's rows and undo that on its columns, so they can follow the
  // inversion.
  const Tensor overlaps = where(is_seen, beta * matmul(key, transpose(key)), 0);
  return {.query = query,
          .key = key,
          .value = in_chunks(inputs.value, chunk),
          .writes = checkpoint(inverse_of_unit_lower)(overlaps) * decay * transpose(beta),
          .reads = matmul(query, transpose(key)) * decay,
          .from_start = decay_where(positions > index, log_decay),
          .to_end = transpose(slice(decay, -2, chunk - 1, chunk))};
}

}  // namespace

DeltaRuleResult gated_delta_rule(const DeltaRuleInputs& inputs, const Tensor& state) {
  const Tensor& value = inputs.value;
  const std::int64_t chunk = std::min(kDeltaChunk, value.size(1));
  const auto step = [&](const Tensor& before, const DeltaChunks& c) {
    const Tensor written = matmul(c.writes, c.value - c.from_start * matmul(c.key, before));
    const Tensor read = c.from_start * matmul(c.query, before) + matmul(c.reads, written);
    const Tensor kept = slice(c.from_start, -2, chunk - 1, chunk) * before;
    return std::pair{kept + matmul(transpose(c.key), c.to_end * written), read};
  };
  const Shape state_shape{value.size(0), value.size(2), inputs.key.size(3), value.size(3)};
  const auto [last, reads] = scan(
      step, state.defined() ? in_dtype(state, value.dtype()) : zeros(state_shape, value.dtype()),
      prepare_chunks(inputs, chunk));
  const Tensor read =
      reshape(permute(reads, {1, 0, 3, 2, 4}), {value.size(0), -1, value.size(2), value.size(3)});
  return {slice(read, 1, 0, value.size(1)), last};
}

}  // namespace gradatim::nn
