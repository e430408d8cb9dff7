#include "runtime/attention_task.h"

#include <algorithm>
#include <utility>

#include "base/storage.h"
#include "runtime/kernel_task.h"

namespace gradatim::runtime {
namespace {

using enum AttentionCall::Tensor;

// A multiple of every register tile's height. Taller tiles waste more above a causal diagonal.
constexpr std::int64_t kTileRows = 48;

// An odd number of cache lines, so that the rows do not compete for the same cache sets.
std::int64_t padded(std::int64_t bytes) {
  constexpr auto kLine = static_cast<std::int64_t>(kAlignment);
  return (ceil_div(bytes, kLine) | 1) * kLine;
}

}  // namespace

AttentionTask::AttentionTask(AttentionCall call, int threads)
    : call_(std::move(call)),
      row_bytes_(padded(call_.keys * call_.score_tiles.element_bytes)),
      parts_(count_parts(iterations(call_.heads) * call_.queries * call_.keys,
                         iterations(call_.heads), threads)) {
  call_.row_strides[scores] = row_bytes_;
  call_.row_strides[d_scores] = row_bytes_;
}

std::int64_t AttentionTask::scratch_bytes() const {
  const std::int64_t forward = kTileRows + call_.key_width;
  return row_bytes_ * (call_.backward ? forward + kTileRows + call_.value_width : forward);
}

void AttentionTask::run(const Frame& frame, int part) const {
  const Range heads = share(iterations(call_.heads), parts_, part);
  for (std::int64_t head = heads.begin; head < heads.end; ++head) run_head(frame, head);
}

void AttentionTask::run_head(const Frame& frame, std::int64_t head) const {
  std::array<std::intptr_t, tensor_count> offsets{};
  advance(call_.heads, head, offsets);
  const auto wanted = [&](auto tensor) {
    return call_.tensors[tensor].buffer != Address::kNoBuffer;
  };
  const auto matrix = [&](auto tensor) {
    return Matrix{frame.at(call_.tensors[tensor]) + offsets[tensor], call_.row_strides[tensor],
                  call_.score_tiles.element_bytes};
  };
  std::byte* free = frame.scratch;
  const auto allocate = [&](std::int64_t rows) {
    return Matrix{std::exchange(free, free + rows * row_bytes_), row_bytes_,
                  call_.score_tiles.element_bytes};
  };

  const Matrix weights = allocate(kTileRows);
  const Matrix keys_across = allocate(call_.key_width);
  const Matrix d_weights = allocate(call_.backward ? kTileRows : 0);
  const Matrix values_across = allocate(call_.backward ? call_.value_width : 0);
  pack(matrix(key).transposed(), keys_across, call_.key_width, call_.keys);
  if (call_.backward)
    pack(matrix(value).transposed(), values_across, call_.value_width, call_.keys);

  // The last tile goes first: it sees every key, so it sets the sums that the others add to.
  for (std::int64_t end = call_.queries; end > 0; end -= kTileRows) {
    const std::int64_t first = std::max<std::int64_t>(end - kTileRows, 0);
    const std::int64_t rows = end - first;
    const std::int64_t seen =
        call_.causal ? std::max<std::int64_t>(end + call_.keys - call_.queries, 0) : call_.keys;
    const Matrix q = matrix(query).from(first, 0);
    const Matrix out = matrix(output).from(first, 0);

    call_.score_tiles.multiply(frame, {q, keys_across, weights, rows, seen, call_.key_width});
    if (call_.backward) {
      call_.score_tiles.multiply(frame,
                                 {out, values_across, d_weights, rows, seen, call_.value_width});
    }

    std::array<std::intptr_t, AttentionCall::kKernelTensors> addresses{};
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      addresses[i] = frame.number(call_.tensors[i]) + offsets[i] + first * call_.row_strides[i];
    }
    addresses[scores] = reinterpret_cast<std::intptr_t>(weights.data);
    addresses[d_scores] = reinterpret_cast<std::intptr_t>(d_weights.data);
    frame.kernel<LoopKernel>(call_.softmax)(rows, seen, addresses.data(), call_.row_strides.data(),
                                            call_.column_strides.data());

    if (!call_.backward) {
      call_.value_tiles.multiply(frame,
                                 {weights, matrix(value), out, rows, call_.value_width, seen});
      continue;
    }
    const bool add = end != call_.queries;
    if (wanted(d_query)) {
      call_.key_tiles.multiply(frame, {d_weights, matrix(key), matrix(d_query).from(first, 0), rows,
                                       call_.key_width, seen});
    }
    if (wanted(d_key)) {
      call_.key_tiles.multiply(
          frame, {d_weights.transposed(), q, matrix(d_key), seen, call_.key_width, rows, add});
    }
    if (wanted(d_value)) {
      call_.value_tiles.multiply(
          frame, {weights.transposed(), out, matrix(d_value), seen, call_.value_width, rows, add});
    }
  }
}

}  // namespace gradatim::runtime
