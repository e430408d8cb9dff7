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
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<T*>(table)[i] += reinterpret_cast<const T*>(elements)[i];
  }
}

class IndexedTask final : public Task {
 public:
  IndexedTask(IndexedCall call, Move move, int threads) : call_(std::move(call)), move_(move) {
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
      for (std::int64_t i = inner.begin; i < inner.end; ++i) {
        const auto at = [&](std::size_t tensor) {
          return frame.at(call_.tensors[tensor]) + offsets[tensor] + i * inner_.strides[tensor];
        };
        const std::int64_t index = checked(*reinterpret_cast<const std::int64_t*>(at(1)));
        move_(at(0) + index * call_.axis_stride, at(2), run_);
      }
    }
  }

 private:
  std::int64_t checked(std::int64_t index) const {
    if (index < 0 || index >= call_.axis_extent)
      throw lowering::index_error(index, call_.axis_extent, call_.origin);
    return index;
  }

  IndexedCall call_;
  Move move_;
  std::int64_t run_ = 1;
  Loop inner_;
  bool splits_inner_;
  int parts_;
};

}  // namespace

std::unique_ptr<Task> make_gather_task(IndexedCall call, int threads) {
  const std::size_t size = size_of(call.dtype);
  const Move move = size == 1   ? read_from<1>
                    : size == 2 ? read_from<2>
                    : size == 4 ? read_from<4>
                                : read_from<8>;
  return std::make_unique<IndexedTask>(std::move(call), move, threads);
}

std::unique_ptr<Task> make_scatter_add_task(IndexedCall call) {
  const Move move = with_number_type(call.dtype, []<class T>(T) -> Move { return add_to<T>; });
  return std::make_unique<IndexedTask>(std::move(call), move, 1);
}

}  // namespace gradatim::cpu
