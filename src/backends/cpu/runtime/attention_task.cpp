#include "backends/cpu/runtime/attention_task.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "backends/cpu/runtime/kernel_task.h"
#include "base/shape.h"

namespace gradatim::cpu {
namespace {

using enum AttentionCall::Tensor;

// The weights of so many keys stay in the nearest cache with their values, which each register tile
// reads again. All keys at once would not fit even the second, if their stride is a power of two.
constexpr std::int64_t kBlockKeys = 96;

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

using Offsets = AttentionCall::Offsets;

using Sum = AttentionCall::Sum;

std::vector<Sum> sums_of(const AttentionCall& call) {
  std::vector<Sum> sums = {{d_key, d_key_spill, call.key_width},
                           {d_value, d_value_spill, call.value_width}};
  std::erase_if(
      sums, [&](const Sum& sum) { return call.tensors[sum.total].buffer == Address::kNoBuffer; });
  return sums;
}

Matrix matrix_of(const AttentionCall& call, const Frame& frame, const Offsets& offsets,
                 int tensor) {
  return {frame.at(call.tensors[tensor]) + offsets[tensor], call.row_strides[tensor],
          call.column_strides[tensor]};
}

Matrix spill_of(const AttentionCall& call, const Frame& frame, const Sum& sum, int part) {
  return matrix_of(call, frame, {}, sum.spill).from((part - 1) * call.keys, 0);
}

std::int64_t tiles_per_head(const AttentionCall& call) {
  return ceil_div(call.queries, AttentionCall::kTileQueries);
}

// The short tile has the first queries, which see the fewest keys.
Range queries_of(const AttentionCall& call, std::int64_t tile) {
  const std::int64_t end = call.queries - tile % tiles_per_head(call) * AttentionCall::kTileQueries;
  return {std::max<std::int64_t>(end - AttentionCall::kTileQueries, 0), end};
}

// As far as causality and the window say.
Range keys_seen(const AttentionCall& call, Range queries) {
  if (!call.causal) return {0, call.keys};
  const std::int64_t shift = call.keys - call.queries;
  const std::int64_t begin = call.window > 0 ? queries.begin + shift - call.window + 1 : 0;
  return {std::max<std::int64_t>(begin, 0), std::max<std::int64_t>(queries.end + shift, 0)};
}

// Drops the keys at either end whose documents are none of the queries'. `documents` has a column
// for each token. The queries' own keys always stay.
Range without_other_documents(Range keys, Range queries, const Matrix& documents) {
  const auto document_of = [&](std::int64_t token) {
    return *reinterpret_cast<const std::int64_t*>(documents.from(0, token).data);
  };
  const auto [lowest, highest] = std::ranges::minmax(std::views::iota(queries.begin, queries.end) |
                                                     std::views::transform(document_of));
  const auto is_other = [&](std::int64_t token) {
    return document_of(token) < lowest || document_of(token) > highest;
  };
  while (is_other(keys.begin)) ++keys.begin;
  while (is_other(keys.end - 1)) --keys.end;
  return keys;
}

Offsets offsets_of(const AttentionCall& call, std::int64_t tile) {
  Offsets offsets{};
  advance(call.heads, tile / tiles_per_head(call), offsets);
  return offsets;
}

bool begins_key_head(const AttentionCall& call, std::int64_t tile) {
  return tile % (call.group * tiles_per_head(call)) == 0;
}

template <class T>
void add_rows(const Matrix& from, const Matrix& to, Range rows, std::int64_t width) {
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const auto* terms = reinterpret_cast<const T*>(from.from(row, 0).data);
    auto* totals = reinterpret_cast<T*>(to.from(row, 0).data);
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) totals[i] += terms[i];
  }
}

// Its parts share out the keys, and add the spills in order.
class SpillTask final : public Task {
 public:
  SpillTask(AttentionCall call, std::vector<std::int64_t> starts)
      : call_(std::move(call)),
        starts_(std::move(starts)),
        parts_(count_parts((std::ssize(starts_) - 2) * call_.keys * call_.key_width, call_.keys,
                           static_cast<int>(starts_.size()) - 1)) {}

  int parts() const override { return parts_; }
  void run(const Frame& frame, int part) const override {
    const auto add =
        call_.score_tiles.element_bytes == sizeof(float) ? add_rows<float> : add_rows<double>;
    for (int source = 1; source + 1 < std::ssize(starts_); ++source) {
      if (begins_key_head(call_, starts_[source])) continue;
      const Offsets offsets = offsets_of(call_, starts_[source]);
      for (const Sum& sum : sums_) {
        add(spill_of(call_, frame, sum, source), matrix_of(call_, frame, offsets, sum.total),
            share(call_.keys, parts_, part), sum.width);
      }
    }
  }

 private:
  AttentionCall call_;
  std::vector<Sum> sums_ = sums_of(call_);
  std::vector<std::int64_t> starts_;
  int parts_;
};

}  // namespace

std::vector<std::int64_t> share_tiles(const AttentionCall& call, int threads) {
  // What the tiles of a head cost, up to each. A tile costs a little even if it sees no key.
  std::vector<std::int64_t> before = {0};
  for (std::int64_t tile = 0; tile < tiles_per_head(call); ++tile) {
    const Range queries = queries_of(call, tile);
    before.push_back(before.back() + queries.size() * (keys_seen(call, queries).size() + 16));
  }
  const std::int64_t total = iterations(call.heads) * before.back();
  const std::int64_t tiles = iterations(call.heads) * tiles_per_head(call);
  // Each part of a gradient may need a spill as large as a head's keys and values.
  constexpr std::int64_t kMostPartsPerHead = 4;
  const std::int64_t most = call.backward ? kMostPartsPerHead * iterations(call.heads) : tiles;
  const int parts = count_parts(total, std::min(tiles, most), threads);
  std::vector<std::int64_t> starts;
  for (int part = 0; part < parts; ++part) {
    const std::int64_t cost = share(total, parts, part).begin;
    starts.push_back(cost / before.back() * tiles_per_head(call) +
                     (std::ranges::lower_bound(before, cost % before.back()) - before.begin()));
  }
  starts.push_back(tiles);
  starts.erase(std::ranges::unique(starts).begin(), starts.end());
  return starts;
}

AttentionTask::AttentionTask(AttentionCall call, std::vector<std::int64_t> starts)
    : call_(std::move(call)), sums_(sums_of(call_)), starts_(std::move(starts)) {}

bool has_spills(const AttentionCall& call, std::span<const std::int64_t> starts) {
  return !std::ranges::all_of(starts,
                              [&](std::int64_t tile) { return begins_key_head(call, tile); });
}

std::unique_ptr<Task> AttentionTask::spill_task() const {
  const bool has_none = sums_.empty() || !has_spills(call_, starts_);
  return has_none ? nullptr : std::make_unique<SpillTask>(call_, starts_);
}

std::int64_t AttentionTask::scratch_bytes() const {
  std::int64_t rows = call_.keys + call_.key_width + 2;
  if (call_.backward) rows += call_.keys + call_.value_width;
  return AttentionCall::kTileQueries *
         (rows * call_.score_tiles.element_bytes + call_.keys * call_.packed_mask_bytes);
}

void AttentionTask::run(const Frame& frame, int part) const {
  Matrices matrices{};
  for (std::int64_t tile = starts_[part]; tile < starts_[part + 1]; ++tile) {
    const Offsets offsets = offsets_of(call_, tile);
    for (const AttentionCall::Tensor tensor : {query, key, value, output, d_query}) {
      if (call_.tensors[tensor].buffer != Address::kNoBuffer)
        matrices[tensor] = matrix_of(call_, frame, offsets, tensor);
    }
    const bool is_owner = begins_key_head(call_, tile);
    if (is_owner || tile == starts_[part]) {
      for (const Sum& sum : sums_) {
        const Matrix total = matrices[sum.total] = is_owner
                                                       ? matrix_of(call_, frame, offsets, sum.total)
                                                       : spill_of(call_, frame, sum, part);
        for (std::int64_t row = 0; row < call_.keys; ++row)
          std::memset(total.from(row, 0).data, 0, sum.width * call_.score_tiles.element_bytes);
      }
    }
    run_tile(frame, offsets, matrices, queries_of(call_, tile));
  }
}

void AttentionTask::run_tile(const Frame& frame, const Offsets& offsets, const Matrices& matrices,
                             Range queries) const {
  const std::int64_t count = queries.size();
  Range keys = keys_seen(call_, queries);
  if (call_.packed)
    keys = without_other_documents(keys, queries, matrix_of(call_, frame, offsets, key_document));
  const std::int64_t seen = keys.size();
  const auto tile = [&](auto tensor) { return matrices[tensor].from(queries.begin, 0); };

  // What the softmax kernels take: their rows are queries, and its columns keys.
  std::array<std::intptr_t, tensor_count> addresses{};
  std::array<std::int64_t, tensor_count> query_strides = call_.row_strides;
  std::array<std::int64_t, tensor_count> key_strides = call_.column_strides;
  for (std::size_t i = 0; i < scores; ++i) {
    addresses[i] = frame.number(call_.tensors[i]) + offsets[i] + queries.begin * query_strides[i] +
                   keys.begin * key_strides[i];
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
    call_.score_tiles.multiply(
        frame, {matrices[of_keys].from(keys.begin, 0), across, result, seen, count, width});
    return result;
  };
  const Matrix weights = products(key, query, call_.key_width);
  const Matrix d_weights = call_.backward ? products(value, output, call_.value_width) : Matrix{};
  pass(scores, weights);
  pass(d_scores, d_weights);
  pass(norm, scratch.take(1));
  pass(mean, scratch.take(1));
  if (call_.packed_mask_bytes > 0) {
    const Matrix packed = scratch.take(seen, call_.packed_mask_bytes);
    pack(matrix_of(call_, frame, offsets, mask).from(queries.begin, keys.begin).transposed(),
         packed, seen, count);
    pass(mask, packed);
  }
  for (const KernelId kernel : {call_.exponentiate, call_.normalize})
    frame.kernel<LoopKernel>(kernel)(count, seen, addresses.data(), query_strides.data(),
                                     key_strides.data());

  // Blocks end at multiples of their size, so that skipping keys changes no sum. With no key in
  // sight there is still one block, which writes zeros.
  std::int64_t first = keys.begin;
  do {
    const std::int64_t size = std::min(round_up(first + 1, kBlockKeys), keys.end) - first;
    const bool adds = first > keys.begin;
    const auto block = [&](const Matrix& by_key) { return by_key.from(first - keys.begin, 0); };
    const auto rows = [&](auto tensor) { return matrices[tensor].from(first, 0); };
    const auto wanted = [&](auto tensor) { return matrices[tensor].data != nullptr; };
    if (!call_.backward) {
      call_.value_tiles.multiply(frame, {block(weights).transposed(), rows(value), tile(output),
                                         count, call_.value_width, size, adds});
    }
    if (wanted(d_query)) {
      call_.key_tiles.multiply(frame, {block(d_weights).transposed(), rows(key), tile(d_query),
                                       count, call_.key_width, size, adds});
    }
    if (wanted(d_key)) {
      call_.key_tiles.multiply(
          frame, {block(d_weights), tile(query), rows(d_key), size, call_.key_width, count, true});
    }
    if (wanted(d_value)) {
      call_.value_tiles.multiply(frame, {block(weights), tile(output), rows(d_value), size,
                                         call_.value_width, count, true});
    }
    first += size;
  } while (first < keys.end);
}

}  // namespace gradatim::cpu
