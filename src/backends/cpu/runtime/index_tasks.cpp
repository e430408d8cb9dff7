#include "backends/cpu/runtime/index_tasks.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/runtime/numbers.h"
#include "lowering/errors.h"

namespace gradatim::cpu {
namespace {

// Threads that write within so many bytes of each other would fight over cache lines.
constexpr std::int64_t kApartBytes = 256;
// Following an index takes as long as copying so many elements.
constexpr std::int64_t kElementsPerIndex = 4;

enum IndexedTensor : std::uint8_t { kTable, kIndices, kElements };

// Moves `count` neighbouring elements between the table and the other tensor.
using Move = void (*)(std::byte* table, std::byte* elements, std::int64_t count);

template <std::size_t Size>
void read_from(std::byte* table, std::byte* elements, std::int64_t count) {
  if (count == 1) {
    std::memcpy(elements, table, Size);
  } else {
    std::memcpy(elements, table, count * Size);
  }
}

template <class T>
void add_to(std::byte* table, std::byte* elements, std::int64_t count) {
  if (count == 1) {
    *reinterpret_cast<T*>(table) += *reinterpret_cast<const T*>(elements);
    return;
  }
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<T*>(table)[i] += reinterpret_cast<const T*>(elements)[i];
  }
}

std::int64_t index_at(const std::byte* place) {
  return *reinterpret_cast<const std::int64_t*>(place);
}

// The last loop is a run of neighbours that share an index, such as the row of an embedding. There
// is at least one loop around it.
Loops ending_in_a_run(const IndexedCall& call) {
  Loops loops = call.loops;
  const auto size = static_cast<std::int64_t>(size_of(call.dtype));
  if (loops.empty() || loops.back().strides != Strides{size, 0, size})
    loops.push_back(Loop::once(3));
  if (loops.size() == 1) loops.insert(loops.begin(), Loop::once(3));
  return loops;
}

// Shares of one loop, in which parts write disjoint memory whatever the indices are.
struct Slices {
  std::size_t loop = 0;
  std::int64_t grain = 1;
  int count = 1;
  // The parts that the work is worth.
  int wanted = 1;

  bool are_enough() const { return 4 * count >= 3 * wanted; }
};

// Takes the outermost loop that shares out evenly, or else the one with the most to share.
Slices choose_slices(const Loops& loops, IndexedTensor written, int threads) {
  constexpr std::int64_t kUnitsPerPart = 4;
  const std::int64_t elements = iterations(loops);
  const std::int64_t indices = elements / std::max<std::int64_t>(1, loops.back().extent);
  const int wanted = count_parts(elements + kElementsPerIndex * indices, elements, threads);
  Slices best{.wanted = wanted};
  std::int64_t most = 1;
  for (std::size_t i = 0; i < loops.size() && most < kUnitsPerPart * wanted; ++i) {
    const std::int64_t stride = std::abs(loops[i].strides[written]);
    if (stride == 0) continue;
    const std::int64_t grain = ceil_div(kApartBytes, stride);
    const std::int64_t units = loops[i].extent / grain;
    if (units <= most) continue;
    most = units;
    best = {i, grain, static_cast<int>(std::min<std::int64_t>(units, wanted)), wanted};
  }
  return best;
}

// A part has one slice. Where those are too few for a scatter, it also has one class of the
// table's rows: it reads all the slice's indices, and passes over those of other classes. Either
// way each element has one owner, which adds to it in the order of the indices.
//
// The move is inlined, since along the last axis it handles one element at a time.
template <Move MoveRun>
class IndexedTask final : public Task {
 public:
  IndexedTask(IndexedCall call, IndexedTensor written, int threads)
      : call_(std::move(call)),
        loops_(ending_in_a_run(call_)),
        slices_(choose_slices(loops_, written, threads)) {
    if (written != kTable || slices_.are_enough()) return;
    const std::int64_t stride = std::max<std::int64_t>(1, std::abs(call_.axis_stride));
    shift_ = std::bit_width(static_cast<std::uint64_t>(ceil_div(kApartBytes, stride) - 1));
    classes_ = static_cast<int>(
        std::clamp<std::int64_t>(call_.axis_extent >> shift_, 1, slices_.wanted / slices_.count));
  }

  int parts() const override { return slices_.count * classes_; }

  void run(const Frame& frame, int part) const override {
    const Loop& cut = loops_[slices_.loop];
    const Range slice = share(cut.extent, slices_.count, part / classes_, slices_.grain);
    Places start;
    for (std::size_t i = 0; i < start.size(); ++i)
      start[i] = frame.at(call_.tensors[i]) + slice.begin * cut.strides[i];
    if (!walk(0, start, {slice.size(), static_cast<std::uint32_t>(part % classes_)}))
      throw first_error(frame);
  }

 private:
  using Places = std::array<std::byte*, 3>;

  struct Part {
    std::int64_t slice_extent;
    std::uint32_t own_class;
  };

  std::int64_t extent_of(std::size_t loop, const Part& part) const {
    return loop == slices_.loop ? part.slice_extent : loops_[loop].extent;
  }

  // These three return false at an index that is out of range.
  bool walk(std::size_t loop, Places at, const Part& part) const {
    const std::int64_t extent = extent_of(loop, part);
    if (loop + 2 == loops_.size()) {
      const std::int64_t run = extent_of(loop + 1, part);
      return classes_ == 1 ? move_all(at, extent, run) : move_own(at, extent, run, part.own_class);
    }
    for (std::int64_t i = 0; i < extent; ++i) {
      if (!walk(loop + 1, at, part)) return false;
      for (std::size_t k = 0; k < at.size(); ++k) at[k] += loops_[loop].strides[k];
    }
    return true;
  }

  // Copies of what the innermost loop needs, which its writes cannot alias.
  struct Row {
    Places at;
    std::array<std::int64_t, 3> steps;
    std::int64_t axis_extent, axis_stride, run;

    std::int64_t index(std::int64_t i) const {
      return index_at(at[kIndices] + i * steps[kIndices]);
    }

    bool move(std::int64_t i) const {
      const std::int64_t position = index(i);
      if (position < 0 || position >= axis_extent) return false;
      MoveRun(at[kTable] + i * steps[kTable] + position * axis_stride,
              at[kElements] + i * steps[kElements], run);
      return true;
    }
  };

  Row row_at(const Places& at, std::int64_t run) const {
    const Strides& steps = loops_[loops_.size() - 2].strides;
    return {at, {steps[0], steps[1], steps[2]}, call_.axis_extent, call_.axis_stride, run};
  }

  bool move_all(const Places& at, std::int64_t count, std::int64_t run) const {
    const Row row = row_at(at, run);
    for (std::int64_t i = 0; i < count; ++i) {
      if (!row.move(i)) return false;
    }
    return true;
  }

  // Lists its own positions first, since a branch on the class could not be predicted.
  bool move_own(const Places& at, std::int64_t count, std::int64_t run,
                std::uint32_t own_class) const {
    const Row row = row_at(at, run);
    std::array<std::int64_t, 512> own;
    for (std::int64_t first = 0; first < count; first += std::ssize(own)) {
      const std::int64_t end = std::min(count, first + std::ssize(own));
      std::size_t found = 0;
      for (std::int64_t i = first; i < end; ++i) {
        own[found] = i;
        found += class_of(row.index(i)) == own_class ? 1 : 0;
      }
      for (std::size_t k = 0; k < found; ++k) {
        if (!row.move(own[k])) return false;
      }
    }
    return true;
  }

  // Fibonacci hashing, since the frequent tokens of a vocabulary lie together.
  std::uint32_t class_of(std::int64_t index) const {
    const std::uint32_t hash = static_cast<std::uint32_t>(index >> shift_) * 0x9E3779B9U;
    return static_cast<std::uint32_t>(std::uint64_t{hash} * classes_ >> 32);
  }

  // Whichever part finds a bad index, the error names the first.
  Error first_error(const Frame& frame) const {
    const Loops outer(loops_.begin(), loops_.end() - 1);
    std::int64_t index = 0;
    for (std::int64_t i = 0, count = iterations(outer); i < count; ++i) {
      std::array<std::intptr_t, 3> offsets{};
      advance(outer, i, offsets);
      index = index_at(frame.at(call_.tensors[kIndices]) + offsets[kIndices]);
      if (index < 0 || index >= call_.axis_extent) break;
    }
    return lowering::index_error(index, call_.axis_extent, call_.origin);
  }

  IndexedCall call_;
  Loops loops_;
  Slices slices_;
  int classes_ = 1;
  // Rows whose numbers differ only in so many low bits have one class.
  int shift_ = 0;
};

template <std::size_t Size>
std::unique_ptr<Task> gather_of_size(IndexedCall call, int threads) {
  return std::make_unique<IndexedTask<read_from<Size>>>(std::move(call), kElements, threads);
}

}  // namespace

std::unique_ptr<Task> make_gather_task(IndexedCall call, int threads) {
  switch (size_of(call.dtype)) {
    case 1: return gather_of_size<1>(std::move(call), threads);
    case 2: return gather_of_size<2>(std::move(call), threads);
    case 4: return gather_of_size<4>(std::move(call), threads);
    default: return gather_of_size<8>(std::move(call), threads);
  }
}

bool has_slices_for(const IndexedCall& scatter, int threads) {
  return choose_slices(ending_in_a_run(scatter), kTable, threads).are_enough();
}

std::unique_ptr<Task> make_scatter_add_task(IndexedCall call, int threads) {
  return with_number_type(call.dtype, [&]<class T>(T) -> std::unique_ptr<Task> {
    return std::make_unique<IndexedTask<add_to<T>>>(std::move(call), kTable, threads);
  });
}

}  // namespace gradatim::cpu
