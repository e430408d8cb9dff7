#include "backends/cpu/runtime/sort_task.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/storage.h"

namespace gradatim::cpu {
namespace {

// No two of a row are equal, so any algorithm gives the stable order.
struct SortEntry {
  std::uint64_t key;
  std::int64_t position;

  bool operator<(const SortEntry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

// An unsigned number that has the order of the elements.
template <class T>
std::uint64_t sort_key(T x) {
  if constexpr (std::is_unsigned_v<T>) {
    return x;
  } else {
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
    const auto bits = std::bit_cast<Bits>(x);
    if constexpr (std::is_integral_v<T>) {
      return bits ^ kSign;
    } else {
      // Negating in two's complement gives 0 and -0 one key.
      return std::isnan(x) ? ~Bits{0} : bits < kSign ? bits | kSign : -bits;
    }
  }
}

// Sorts by one byte after another, from the lowest, and skips those that all the keys share.
// Returns the list that holds the result.
std::span<SortEntry> radix_sort(std::span<SortEntry> from, std::span<SortEntry> to) {
  std::uint64_t differing = 0;
  for (const SortEntry& entry : from) differing |= entry.key ^ from.front().key;
  for (int shift = 0; shift < 64; shift += 8) {
    const auto digit = [shift](std::uint64_t key) {
      return static_cast<std::uint8_t>(key >> shift);
    };
    if (digit(differing) == 0) continue;
    std::array<std::size_t, 256> places{};
    for (const SortEntry& entry : from) ++places[digit(entry.key)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
    for (const SortEntry& entry : from) to[places[digit(entry.key)]++] = entry;
    std::swap(from, to);
  }
  return from;
}

enum class SortMethod : std::uint8_t {
  // Keeps the first so far in order. Most elements of a long row need one comparison, with the
  // last.
  insertion,
  // Keeps twice as many as are wanted, and drops the later half whenever that is full.
  selection,
  radix,
};

SortMethod method_for(const SortCall& call) {
  constexpr std::int64_t kMostInserted = 32;
  constexpr std::int64_t kLeastForRadix = 96;
  if (call.size <= kMostInserted) return SortMethod::insertion;
  const bool wants_few = call.size <= call.along.extent / 16;
  return wants_few || call.along.extent < kLeastForRadix ? SortMethod::selection
                                                         : SortMethod::radix;
}

// Each part has cache lines of its own.
std::int64_t part_bytes(const SortCall& call) {
  const std::int64_t held = method_for(call) == SortMethod::radix ? call.along.extent : call.size;
  return round_up(2 * held * std::int64_t{sizeof(SortEntry)}, kAlignment);
}

int count_sort_parts(const SortCall& call, int threads) {
  constexpr std::int64_t kCopiesPerElement = 8;
  const std::int64_t rows = iterations(call.rows);
  return count_parts(rows * call.along.extent * kCopiesPerElement, rows, threads);
}

template <class T>
class SortTask final : public Task {
 public:
  SortTask(SortCall call, Address scratch, int threads)
      : call_(std::move(call)),
        scratch_(scratch),
        method_(method_for(call_)),
        parts_(count_sort_parts(call_, threads)) {}

  int parts() const override { return parts_; }

  void run(const Frame& frame, int part) const override {
    if (call_.size == 0) return;
    auto* scratch = reinterpret_cast<SortEntry*>(frame.at(scratch_) + part * part_bytes(call_));
    const Range rows = share(iterations(call_.rows), parts_, part);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      std::array<std::intptr_t, 2> offsets{};
      advance(call_.rows, row, offsets);
      const SortEntry* sorted =
          sort_row({frame.at(call_.tensors[0]) + offsets[0], call_.along.strides[0],
                    call_.along.extent, call_.descending ? ~std::uint64_t{0} : 0},
                   scratch);
      std::byte* to = frame.at(call_.tensors[1]) + offsets[1];
      for (std::int64_t i = 0; i < call_.size; ++i)
        *reinterpret_cast<std::int64_t*>(to + i * call_.along.strides[1]) = sorted[i].position;
    }
  }

 private:
  struct Row {
    const std::byte* data;
    std::int64_t stride;
    std::int64_t length;
    // All ones reverse the order of the keys.
    std::uint64_t flipped_bits;

    SortEntry operator[](std::int64_t i) const {
      return {sort_key(*reinterpret_cast<const T*>(data + i * stride)) ^ flipped_bits, i};
    }
  };

  const SortEntry* sort_row(const Row row, SortEntry* scratch) const {
    if (method_ == SortMethod::insertion) return by_insertion(row, call_.size, scratch);
    if (method_ == SortMethod::selection) return by_selection(row, call_.size, scratch);
    for (std::int64_t i = 0; i < row.length; ++i) scratch[i] = row[i];
    const std::span<SortEntry> both(scratch, 2 * row.length);
    return radix_sort(both.first(row.length), both.last(row.length)).data();
  }

  static const SortEntry* by_insertion(const Row row, std::int64_t size, SortEntry* kept) {
    for (std::int64_t i = 0; i < row.length; ++i) {
      const SortEntry entry = row[i];
      if (i >= size && entry.key >= kept[size - 1].key) continue;
      std::int64_t place = std::min(i, size - 1);
      for (; place > 0 && entry.key < kept[place - 1].key; --place) kept[place] = kept[place - 1];
      kept[place] = entry;
    }
    return kept;
  }

  static const SortEntry* by_selection(const Row row, std::int64_t size, SortEntry* kept) {
    std::int64_t count = 0;
    std::uint64_t limit = ~std::uint64_t{0};
    for (std::int64_t i = 0; i < row.length; ++i) {
      const SortEntry entry = row[i];
      if (entry.key > limit) continue;
      kept[count++] = entry;
      if (count < 2 * size) continue;
      std::nth_element(kept, kept + size - 1, kept + count);
      limit = kept[size - 1].key;
      count = size;
    }
    std::sort(kept, kept + count);
    return kept;
  }

  SortCall call_;
  Address scratch_;
  SortMethod method_;
  int parts_;
};

}  // namespace

std::int64_t sort_scratch_bytes(const SortCall& call, int threads) {
  return count_sort_parts(call, threads) * part_bytes(call);
}

std::unique_ptr<Task> make_sort_task(SortCall call, Address scratch, int threads) {
  const auto make = [&]<class T>(T) -> std::unique_ptr<Task> {
    return std::make_unique<SortTask<T>>(std::move(call), scratch, threads);
  };
  switch (call.dtype) {
    case DType::boolean:
    case DType::u8: return make(std::uint8_t{});
    case DType::i32: return make(std::int32_t{});
    case DType::i64: return make(std::int64_t{});
    case DType::f32: return make(float{});
    case DType::f64: return make(double{});
    default: fail("{} cannot be sorted", to_string(call.dtype));
  }
}

}  // namespace gradatim::cpu
