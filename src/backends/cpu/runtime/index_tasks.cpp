#include "backends/cpu/runtime/index_tasks.h"

#include <cstring>

#include "backends/cpu/runtime/numbers.h"
#include "lowering/errors.h"

namespace gradatim::cpu {
namespace {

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

// The move is inlined, since along the last axis it handles one element at a time.
template <Move MoveRun>
class IndexedTask final : public Task {
 public:
  IndexedTask(IndexedCall call, int threads) : call_(std::move(call)) {
    const std::int64_t elements = iterations(call_.loops);
    // An embedding moves a whole row for each index.
    const auto size = static_cast<std::int64_t>(size_of(call_.dtype));
    if (!call_.loops.empty() && call_.loops.back().strides == Strides{size, 0, size}) {
      run_ = take_innermost(call_.loops, 3).extent;
    }
    inner_ = take_innermost(call_.loops, 3);
    const std::int64_t rows = iterations(call_.loops);
    splits_inner_ = rows < threads;
    parts_ = count_parts(elements, splits_inner_ ? inner_.extent : rows, threads);
  }

  int parts() const override { return parts_; }

  void run(const Frame& frame, int part) const override {
    const std::int64_t count = iterations(call_.loops);
    const Range rows = splits_inner_ ? Range{0, count} : share(count, parts_, part);
    const Range inner =
        splits_inner_ ? share(inner_.extent, parts_, part) : Range{0, inner_.extent};
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      std::array<std::intptr_t, 3> offsets{};
      advance(call_.loops, row, offsets);
      const auto start = [&](std::size_t tensor) {
        return frame.at(call_.tensors[tensor]) + offsets[tensor];
      };
      move_row(start(0), start(1), start(2), inner);
    }
  }

 private:
  void move_row(std::byte* table, const std::byte* indices, std::byte* elements,
                Range inner) const {
    // Local copies, which the writes cannot alias.
    const std::array steps{inner_.strides[0], inner_.strides[1], inner_.strides[2]};
    const std::int64_t extent = call_.axis_extent;
    const std::int64_t stride = call_.axis_stride;
    const std::int64_t run = run_;
    for (std::int64_t i = inner.begin; i < inner.end; ++i) {
      const std::int64_t index = *reinterpret_cast<const std::int64_t*>(indices + i * steps[1]);
      if (index < 0 || index >= extent) throw lowering::index_error(index, extent, call_.origin);
      MoveRun(table + i * steps[0] + index * stride, elements + i * steps[2], run);
    }
  }

  IndexedCall call_;
  std::int64_t run_ = 1;
  Loop inner_;
  bool splits_inner_;
  int parts_;
};

}  // namespace

std::unique_ptr<Task> make_gather_task(IndexedCall call, int threads) {
  switch (size_of(call.dtype)) {
    case 1: return std::make_unique<IndexedTask<read_from<1>>>(std::move(call), threads);
    case 2: return std::make_unique<IndexedTask<read_from<2>>>(std::move(call), threads);
    case 4: return std::make_unique<IndexedTask<read_from<4>>>(std::move(call), threads);
    default: return std::make_unique<IndexedTask<read_from<8>>>(std::move(call), threads);
  }
}

std::unique_ptr<Task> make_scatter_add_task(IndexedCall call) {
  return with_number_type(call.dtype, [&]<class T>(T) -> std::unique_ptr<Task> {
    return std::make_unique<IndexedTask<add_to<T>>>(std::move(call), 1);
  });
}

}  // namespace gradatim::cpu
