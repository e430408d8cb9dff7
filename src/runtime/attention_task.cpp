#include "runtime/attention_task.h"

#include <algorithm>
#include <utility>

#include "runtime/kernel_task.h"

namespace gradatim::runtime {
namespace {

using enum AttentionCall::Tensor;

// Hands out matrices that have a column for each query of a tile.
class Scratch {
 public:
  Scratch(std::byte* start, std::int64_t element_bytes) : free_(start), size_(element_bytes) {}

  Matrix take(std::int64_t rows) { return take(rows, size_); }
  Matrix take(std::int64_t rows, std::int64_t element_bytes) {
    const std::int64_t row_bytes = AttentionCall::kTileQueries * element_bytes;
    return {std::exchange(free_, free_ + rows * row_bytes), row_bytes, element_bytes};
  }

 private:
  std::byte* free_;
  std::int64_t size_;
};

}  // namespace

AttentionTask::AttentionTask(AttentionCall call, int threads)
    : call_(std::move(call)),
      parts_(count_parts(iterations(call_.heads) * call_.queries * call_.keys,
                         iterations(call_.heads), threads)) {}

std::int64_t AttentionTask::scratch_bytes() const {
  std::int64_t rows = call_.keys + call_.key_width;
  if (call_.backward) rows += call_.keys + call_.value_width;
  return AttentionCall::kTileQueries *
         (rows * call_.score_tiles.element_bytes + call_.keys * call_.packed_mask_bytes);
}

void AttentionTask::run(const Frame& frame, int part) const {
  const Range heads = share(iterations(call_.heads), parts_, part);
  for (std::int64_t head = heads.begin; head < heads.end; ++head) {
    Offsets offsets{};
    advance(call_.heads, head, offsets);
    // The last tile goes first: it sees every key, so it sets the sums that the others add to.
    for (std::int64_t end = call_.queries; end > 0; end -= AttentionCall::kTileQueries) {
      run_tile(frame, offsets, {std::max<std::int64_t>(end - AttentionCall::kTileQueries, 0), end});
    }
  }
}

void AttentionTask::run_tile(const Frame& frame, const Offsets& offsets, Range queries) const {
  const std::int64_t count = queries.size();
  const std::int64_t seen =
      call_.causal ? std::max<std::int64_t>(queries.end + call_.keys - call_.queries, 0)
                   : call_.keys;
  const auto matrix = [&](auto tensor) {
    return Matrix{frame.at(call_.tensors[tensor]) + offsets[tensor], call_.row_strides[tensor],
                  call_.column_strides[tensor]};
  };
  const auto tile = [&](auto tensor) { return matrix(tensor).from(queries.begin, 0); };

  // What the softmax kernel takes: its rows are queries, and its columns keys.
  std::array<std::intptr_t, tensor_count> addresses{};
  std::array<std::int64_t, tensor_count> query_strides = call_.row_strides;
  std::array<std::int64_t, tensor_count> key_strides = call_.column_strides;
  for (std::size_t i = 0; i < scores; ++i) {
    addresses[i] = frame.number(call_.tensors[i]) + offsets[i] + queries.begin * query_strides[i];
  }
  const auto pass = [&](auto tensor, const Matrix& by_key) {
    addresses[tensor] = reinterpret_cast<std::intptr_t>(by_key.data);
    query_strides[tensor] = by_key.column_stride;
    key_strides[tensor] = by_key.row_stride;
  };

  // Multiplies each key or value with each row of the tile.
  Scratch scratch(frame.scratch, call_.score_tiles.element_bytes);
  const auto products = [&](auto of_keys, auto of_queries, std::int64_t width) {
    const Matrix across = scratch.take(width);
    const Matrix result = scratch.take(seen);
    pack(tile(of_queries).transposed(), across, width, count);
    call_.score_tiles.multiply(frame, {matrix(of_keys), across, result, seen, count, width});
    return result;
  };
  const Matrix weights = products(key, query, call_.key_width);
  const Matrix d_weights = call_.backward ? products(value, output, call_.value_width) : Matrix{};
  pass(scores, weights);
  pass(d_scores, d_weights);
  if (call_.packed_mask_bytes > 0) {
    const Matrix packed = scratch.take(seen, call_.packed_mask_bytes);
    pack(tile(mask).transposed(), packed, seen, count);
    pass(mask, packed);
  }
  frame.kernel<LoopKernel>(call_.softmax)(count, seen, addresses.data(), query_strides.data(),
                                          key_strides.data());

  if (!call_.backward) {
    call_.value_tiles.multiply(
        frame, {weights.transposed(), matrix(value), tile(output), count, call_.value_width, seen});
    return;
  }
  const auto wanted = [&](auto tensor) {
    return call_.tensors[tensor].buffer != Address::kNoBuffer;
  };
  const bool add = queries.end != call_.queries;
  if (wanted(d_query)) {
    call_.key_tiles.multiply(
        frame, {d_weights.transposed(), matrix(key), tile(d_query), count, call_.key_width, seen});
  }
  if (wanted(d_key)) {
    call_.key_tiles.multiply(
        frame, {d_weights, tile(query), matrix(d_key), seen, call_.key_width, count, add});
  }
  if (wanted(d_value)) {
    call_.value_tiles.multiply(
        frame, {weights, tile(output), matrix(d_value), seen, call_.value_width, count, add});
  }
}

}  // namespace gradatim::runtime
