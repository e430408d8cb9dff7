#include "backends/cpu/runtime/attention_sweep.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "backends/cpu/runtime/kernel_task.h"
#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::cpu {
namespace {

using enum AttentionCall::Tensor;
using Offsets = AttentionCall::Offsets;

// In keys. It is a multiple of every chunk.
constexpr std::int64_t kForwardSpan = 256;
// The queries of tiles that go together. With what is packed for them, they fill half of the
// second-level cache.
constexpr std::int64_t kForwardQueries = 512;
constexpr std::int64_t kBackwardQueries = 256;
constexpr std::size_t kMostTogether = 8;
// From `shift` to `factor`.
constexpr std::int64_t kStatistics = factor - shift + 1;

bool has_pairs(const AttentionCall& call) { return call.of_scores->panels().has_pairs; }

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

Range overlap(Range a, Range b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

// Visits the parts of a range that multiples of `size` cut it into.
void for_each_piece(Range range, std::int64_t size, const auto& visit) {
  for (std::int64_t first = range.begin, end = 0; first < range.end; first = end) {
    end = std::min(round_up(first + 1, size), range.end);
    visit(Range{first, end});
  }
}

// A right operand.
struct Packed {
  Matrix matrix;
  std::int64_t panel_bytes = 0;
};

}  // namespace

class AttentionSweep::Run {
 public:
  Run(const AttentionSweep& sweep, const Frame& frame, std::int64_t first_tile, const Sums& sums)
      : call_(sweep.call_),
        room_(sweep.room_),
        span_(sweep.span_),
        frame_(frame),
        rest_(frame),
        sums_(sums),
        keys_(call_.matrix(frame, call_.offsets_of(first_tile), key)),
        values_(call_.matrix(frame, call_.offsets_of(first_tile), value)) {
    rest_.scratch += room_.microkernel;
  }

  void sweep(Range numbers) {
    std::array<Tile, kMostTogether> all;
    const std::span tiles(all.data(), numbers.size());
    Range seen{call_.keys, 0};
    for (std::int64_t i = 0; i < numbers.size(); ++i) {
      begin(tiles[i], numbers.begin + i, frame_.scratch + room_.tiles + i * room_.tile_bytes);
      seen = {std::min(seen.begin, tiles[i].keys.begin), std::max(seen.end, tiles[i].keys.end)};
    }
    for_each_piece(seen, span_, [&](Range span) {
      pack_span(span.begin / span_ * span_);
      for (Tile& tile : tiles) {
        if (const Range keys = overlap(span, tile.keys); keys.size() > 0) attend(tile, keys);
      }
    });
    for (const Tile& tile : tiles) {
      if (!call_.backward) rescale(tile, norm);
    }
  }

 private:
  struct Tile {
    Offsets offsets;
    Range queries;
    // Those that it sees.
    Range keys;
    std::byte* room;
    Packed queries_across, d_output_across, query_rows, d_output_rows;
    bool has_output;
  };

  Matrix rows_of(const Tile& tile, AttentionCall::Tensor tensor) const {
    return call_.matrix(frame_, tile.offsets, tensor).from(tile.queries.begin, 0);
  }

  // It has a row for each query.
  Matrix statistic(const Tile& tile, AttentionCall::Tensor tensor) const {
    if (call_.has(tensor)) return rows_of(tile, tensor);
    const std::int64_t size = call_.element_bytes;
    return {tile.room + room_.statistics + (tensor - shift) * call_.tile_queries * size, size,
            size};
  }

  // It has a column for each query.
  Matrix by_key(std::int64_t offset) const {
    return {frame_.scratch + offset, call_.tile_queries * call_.element_bytes, call_.element_bytes};
  }

  // With no packer, the matrix stays where it is.
  Packed pack_right(const std::optional<Packer>& packer, const Microkernel& reader,
                    const Matrix& matrix, std::int64_t depth, std::int64_t columns,
                    std::byte* to) const {
    if (!packer) return {matrix};
    return {packer->pack_right(frame_, reader.panels(), matrix, depth, columns, to, {0, depth}),
            reader.panels().stride(depth)};
  }

  void begin(Tile& tile, std::int64_t number, std::byte* room) const {
    tile.offsets = call_.offsets_of(number);
    tile.queries = call_.queries_of(number);
    tile.keys = call_.keys_seen(tile.queries);
    tile.room = room;
    tile.has_output = false;
    if (call_.packed) {
      tile.keys = without_other_documents(tile.keys, tile.queries,
                                          call_.matrix(frame_, tile.offsets, key_document));
    }
    // oneDNN takes only the extents that were prepared.
    if (has_pairs(call_)) {
      tile.keys = {tile.keys.begin / call_.chunk_keys * call_.chunk_keys,
                   std::min(round_up(tile.keys.end, call_.chunk_keys), call_.keys)};
    }

    const std::int64_t count = tile.queries.size();
    const auto across = [&](auto tensor, std::int64_t width, std::int64_t offset) {
      return pack_right(call_.right_transposed, *call_.of_scores,
                        rows_of(tile, tensor).transposed(), width, count, room + offset);
    };
    tile.queries_across = across(query, call_.key_width, room_.queries_across);
    if (!call_.backward) return begin_softmax(tile);

    tile.d_output_across = across(output, call_.value_width, room_.d_output_across);
    if (sums_.d_key.data != nullptr) {
      tile.query_rows = pack_right(call_.right, *call_.of_keys, rows_of(tile, query), count,
                                   call_.key_width, room + room_.queries);
    }
    if (sums_.d_value.data != nullptr) {
      tile.d_output_rows = pack_right(call_.right, *call_.of_values, rows_of(tile, output), count,
                                      call_.value_width, room + room_.d_output);
    }
    if (call_.has(d_query)) fill_with_zeros(rows_of(tile, d_query), count, call_.key_width);
  }

  // A query that sees no key keeps these.
  void begin_softmax(const Tile& tile) const {
    const std::int64_t count = tile.queries.size();
    fill_with_zeros(rows_of(tile, output), count, call_.value_width);
    const auto fill = [&](AttentionCall::Tensor tensor, double value) {
      std::byte* first = statistic(tile, tensor).data;
      if (call_.element_bytes == sizeof(float)) {
        std::fill_n(reinterpret_cast<float*>(first), count, static_cast<float>(value));
      } else {
        std::fill_n(reinterpret_cast<double*>(first), count, value);
      }
    };
    for (const AttentionCall::Tensor tensor : {shift, norm, total}) fill(tensor, 0);
    fill(largest, -std::numeric_limits<double>::infinity());
  }

  // What the weights multiply, or their gradient does.
  const Matrix& weighted() const { return call_.backward ? keys_ : values_; }
  std::int64_t weighted_width() const {
    return call_.backward ? call_.key_width : call_.value_width;
  }
  const Microkernel& of_weighted() const {
    return *(call_.backward ? call_.of_keys : call_.of_values);
  }

  std::byte* room_of_chunk(std::int64_t position) const {
    return frame_.scratch + room_.chunks + position % span_ / call_.chunk_keys * room_.chunk_bytes;
  }

  void pack_span(std::int64_t first) {
    if (!call_.left || std::exchange(packed_span_, first) == first) return;
    for_each_piece({first, std::min(first + span_, call_.keys)}, call_.chunk_keys,
                   [&](Range chunk) {
                     std::byte* room = room_of_chunk(chunk.begin);
                     call_.left->pack_left(frame_, keys_.from(chunk.begin, 0), chunk.size(),
                                           call_.key_width, room + room_.keys);
                     if (call_.backward) {
                       call_.left->pack_left(frame_, values_.from(chunk.begin, 0), chunk.size(),
                                             call_.value_width, room + room_.values);
                     }
                     if (call_.backward && !call_.has(d_query)) return;
                     pack_right(call_.right, of_weighted(), weighted().from(chunk.begin, 0),
                                chunk.size(), weighted_width(), room + room_.weighted);
                   });
  }

  // The keys or the values from a position to the end of its chunk.
  Matrix left_at(std::int64_t position, const Matrix& all, std::int64_t width,
                 std::int64_t offset) const {
    if (!call_.left) return all.from(position, 0);
    return call_.left->packed_left(room_of_chunk(position) + offset, width)
        .from(position % call_.chunk_keys, 0);
  }

  Packed weighted_at(std::int64_t position) const {
    if (!call_.left) return {weighted().from(position, 0)};
    const Panels& panels = of_weighted().panels();
    const std::int64_t depth =
        std::min(call_.chunk_keys, call_.keys - position / call_.chunk_keys * call_.chunk_keys);
    return {
        {room_of_chunk(position) + room_.weighted + position % call_.chunk_keys * panels.row_bytes,
         panels.row_bytes, call_.element_bytes},
        panels.stride(depth)};
  }

  void attend(Tile& tile, Range keys) const {
    const std::int64_t count = tile.queries.size();
    const auto of_chunk = [&](std::int64_t offset, Range chunk) {
      return by_key(offset).from(chunk.begin - keys.begin, 0);
    };
    const auto score = [&](const Matrix& rows, const Packed& across, std::int64_t width,
                           const Matrix& result, Range chunk) {
      call_.of_scores->multiply(rest_, {rows, across.matrix, result, chunk.size(), count, width,
                                        /*accumulate=*/false, across.panel_bytes});
    };
    for_each_piece(keys, call_.chunk_keys, [&](Range chunk) {
      score(left_at(chunk.begin, keys_, call_.key_width, room_.keys), tile.queries_across,
            call_.key_width, of_chunk(room_.scores, chunk), chunk);
      if (!call_.backward) return;
      score(left_at(chunk.begin, values_, call_.value_width, room_.values), tile.d_output_across,
            call_.value_width, of_chunk(room_.d_scores, chunk), chunk);
    });

    run_softmax(tile, keys);
    if (!call_.backward && std::exchange(tile.has_output, true)) rescale(tile, factor);

    // Adds `weights` times `rows` to `result`. Tiles read the weights where they lie.
    const auto add_product = [&](const Microkernel& kernel, Matrix weights, const Packed& rows,
                                 const Matrix& result, ProductExtents extents, bool is_transposed) {
      if (has_pairs(call_)) {
        weights = (is_transposed ? call_.left_transposed : call_.left)
                      ->pack_left(frame_, weights, extents.rows, extents.depth,
                                  frame_.scratch + room_.weights);
      }
      kernel.multiply(rest_, {weights, rows.matrix, result, extents.rows, extents.columns,
                              extents.depth, /*accumulate=*/true, rows.panel_bytes});
    };
    for_each_piece(keys, call_.chunk_keys, [&](Range chunk) {
      const Matrix weights = of_chunk(room_.scores, chunk);
      const Matrix d_weights = of_chunk(room_.d_scores, chunk);
      if (!call_.backward || call_.has(d_query)) {
        add_product(of_weighted(), (call_.backward ? d_weights : weights).transposed(),
                    weighted_at(chunk.begin), rows_of(tile, call_.backward ? d_query : output),
                    {count, weighted_width(), chunk.size()}, true);
      }
      if (sums_.d_key.data != nullptr) {
        add_product(*call_.of_keys, d_weights, tile.query_rows, sums_.d_key.from(chunk.begin, 0),
                    {chunk.size(), call_.key_width, count}, false);
      }
      if (sums_.d_value.data != nullptr) {
        add_product(*call_.of_values, weights, tile.d_output_rows,
                    sums_.d_value.from(chunk.begin, 0), {chunk.size(), call_.value_width, count},
                    false);
      }
    });
  }

  // The kernels' rows are queries, and their columns keys.
  void run_softmax(const Tile& tile, Range keys) const {
    std::array<std::intptr_t, tensor_count> addresses{};
    std::array<std::int64_t, tensor_count> query_strides = call_.row_strides;
    std::array<std::int64_t, tensor_count> key_strides = call_.column_strides;
    for (std::size_t i = 0; i < shift; ++i) {
      addresses[i] = frame_.number(call_.tensors[i]) + tile.offsets[i] +
                     tile.queries.begin * query_strides[i] + keys.begin * key_strides[i];
    }
    const auto pass = [&](auto tensor, const Matrix& by_query) {
      addresses[tensor] = reinterpret_cast<std::intptr_t>(by_query.data);
      query_strides[tensor] = by_query.row_stride;
      key_strides[tensor] = by_query.column_stride;
    };
    for (const auto tensor : {shift, norm, mean, largest, total, factor})
      pass(tensor, statistic(tile, tensor));
    pass(scores, by_key(room_.scores).transposed());
    pass(d_scores, by_key(room_.d_scores).transposed());
    if (call_.of_mask) {
      const Matrix packed = by_key(room_.mask);
      call_.of_mask->pack(frame_, rows_of(tile, mask).from(0, keys.begin).transposed(), keys.size(),
                          tile.queries.size(), packed.data, packed.row_stride);
      pass(mask, packed.transposed());
    }
    for (const std::optional<KernelId>& kernel : {call_.exponentiate, call_.differentiate}) {
      if (!kernel) continue;
      frame_.kernel<LoopKernel> (*kernel)(tile.queries.size(), keys.size(), addresses.data(),
                                          query_strides.data(), key_strides.data());
    }
  }

  // Multiplies each row of the output by a statistic.
  void rescale(const Tile& tile, AttentionCall::Tensor by) const {
    const Matrix rows = rows_of(tile, output);
    const Matrix factors = statistic(tile, by);
    const std::array addresses{reinterpret_cast<std::intptr_t>(rows.data),
                               reinterpret_cast<std::intptr_t>(factors.data)};
    const std::array row_strides{rows.row_stride, factors.row_stride};
    const std::array column_strides{call_.element_bytes, std::int64_t{0}};
    frame_.kernel<LoopKernel> (*call_.rescale)(tile.queries.size(), call_.value_width,
                                               addresses.data(), row_strides.data(),
                                               column_strides.data());
  }

  const AttentionCall& call_;
  const Room& room_;
  std::int64_t span_;
  const Frame& frame_;
  // With the scratch that is left for the microkernels.
  Frame rest_;
  Sums sums_;
  Matrix keys_;
  Matrix values_;
  // The first key of the span that is packed.
  std::int64_t packed_span_ = -1;
};

AttentionSweep::AttentionSweep(AttentionCall call) : call_(std::move(call)) {
  const std::int64_t all_keys = round_up(call_.keys + (call_.keys == 0 ? 1 : 0), call_.chunk_keys);
  span_ = !call_.backward ? kForwardSpan : call_.has(shift) ? call_.chunk_keys : all_keys;
  span_ = std::min(span_, all_keys);
  const std::int64_t queries = call_.backward ? kBackwardQueries : kForwardQueries;
  together_ =
      span_ == all_keys ? 1 : std::min<std::int64_t>(queries / call_.tile_queries, kMostTogether);
  room_ = lay_out();
  microkernel_bytes_ = has_pairs(call_) ? prepare_microkernels() : 0;
}

AttentionSweep::Room AttentionSweep::lay_out() const {
  std::int64_t next = 0;
  const auto take = [&](bool is_needed, std::int64_t bytes) {
    return std::exchange(next, next + (is_needed ? round_up(bytes, kAlignment) : 0));
  };
  const auto take_left = [&](bool is_needed, std::int64_t rows, std::int64_t depth) {
    if (!call_.left) return next;
    return take(is_needed, packed_rows(rows) * packed_row_bytes(depth, call_.left->packing.to));
  };
  const auto take_right = [&](bool is_needed, const MicrokernelPtr& reader, std::int64_t depth,
                              std::int64_t columns) {
    return is_needed ? take(true, reader->panels().bytes(depth, columns)) : next;
  };
  const bool backward = call_.backward;
  const bool packs = call_.left.has_value();
  const std::int64_t tile = call_.tile_queries;
  const std::int64_t chunk = std::min(call_.chunk_keys, call_.keys);
  Room room{};

  room.keys = take_left(true, chunk, call_.key_width);
  room.values = take_left(backward, chunk, call_.value_width);
  room.weighted = backward ? take_right(packs, call_.of_keys, chunk, call_.key_width)
                           : take_right(packs, call_.of_values, chunk, call_.value_width);
  room.chunk_bytes = std::exchange(next, 0);

  room.queries_across = take_right(true, call_.of_scores, call_.key_width, tile);
  room.d_output_across = take_right(backward, call_.of_scores, call_.value_width, tile);
  room.queries = take_right(backward && packs, call_.of_keys, tile, call_.key_width);
  room.d_output = take_right(backward && packs, call_.of_values, tile, call_.value_width);
  room.statistics = take(true, kStatistics * tile * call_.element_bytes);
  room.tile_bytes = std::exchange(next, 0);

  const std::int64_t score_bytes =
      packed_rows(std::min(span_, call_.keys)) * tile * call_.element_bytes;
  room.chunks = take(true, span_ / call_.chunk_keys * room.chunk_bytes);
  room.tiles = take(true, together_ * room.tile_bytes);
  room.scores = take(true, score_bytes);
  room.d_scores = take(backward, score_bytes);
  room.mask = take(call_.of_mask.has_value(), score_bytes);
  room.weights = take_left(has_pairs(call_), std::max(tile, call_.chunk_keys),
                           std::max(tile, call_.chunk_keys));
  room.microkernel = next;
  return room;
}

// All three are one microkernel.
std::int64_t AttentionSweep::prepare_microkernels() const {
  std::int64_t most = 0;
  const auto prepare = [&](ProductExtents extents, std::int64_t result_stride, bool accumulate) {
    const auto [rows, columns, depth] = extents;
    most = std::max(most, call_.of_scores->prepare({.a = call_.left->packed_left(nullptr, depth),
                                                    .c = {.row_stride = result_stride},
                                                    .rows = rows,
                                                    .columns = columns,
                                                    .depth = depth,
                                                    .accumulate = accumulate}));
  };
  const auto prepare_sum = [&](AttentionCall::Tensor tensor, ProductExtents extents) {
    if (call_.has(tensor)) prepare(extents, call_.row_strides[tensor], true);
  };
  const std::int64_t score_stride = call_.tile_queries * call_.element_bytes;
  for (const std::int64_t queries : block_sizes(call_.queries, call_.tile_queries)) {
    for (const std::int64_t keys : block_sizes(call_.keys, call_.chunk_keys)) {
      prepare({keys, queries, call_.key_width}, score_stride, false);
      if (!call_.backward) {
        prepare_sum(output, {queries, call_.value_width, keys});
        continue;
      }
      prepare({keys, queries, call_.value_width}, score_stride, false);
      prepare_sum(d_query, {queries, call_.key_width, keys});
      for (const auto tensor : {d_key, d_key_spill})
        prepare_sum(tensor, {keys, call_.key_width, queries});
      for (const auto tensor : {d_value, d_value_spill})
        prepare_sum(tensor, {keys, call_.value_width, queries});
    }
  }
  return most;
}

void AttentionSweep::run(const Frame& frame, Range tiles, const Sums& sums) const {
  Run run(*this, frame, tiles.begin, sums);
  for (std::int64_t first = tiles.begin; first < tiles.end; first += together_)
    run.sweep({first, std::min(first + together_, tiles.end)});
}

}  // namespace gradatim::cpu
