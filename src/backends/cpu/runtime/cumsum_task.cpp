#include "backends/cpu/runtime/cumsum_task.h"

#include <type_traits>

#include "backends/cpu/runtime/numbers.h"

namespace gradatim::cpu {
namespace {

template <class T>
class CumsumTask final : public Task {
 public:
  CumsumTask(CumsumCall call, int threads)
      : call_(std::move(call)),
        parts_(count_parts(iterations(call_.rows) * call_.along.extent, iterations(call_.rows),
                           threads)) {}

  int parts() const override { return parts_; }

  void run(const Frame& frame, int part) const override {
    const Range rows = share(iterations(call_.rows), parts_, part);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      std::array<std::intptr_t, 2> offsets{};
      advance(call_.rows, row, offsets);
      const std::byte* from = frame.at(call_.tensors[0]) + offsets[0];
      std::byte* to = frame.at(call_.tensors[1]) + offsets[1];
      std::conditional_t<std::is_floating_point_v<T>, double, T> total = 0;
      for (std::int64_t i = 0; i < call_.along.extent; ++i) {
        total += *reinterpret_cast<const T*>(from + i * call_.along.strides[0]);
        *reinterpret_cast<T*>(to + i * call_.along.strides[1]) = static_cast<T>(total);
      }
    }
  }

 private:
  CumsumCall call_;
  int parts_;
};

}  // namespace

std::unique_ptr<Task> make_cumsum_task(CumsumCall call, int threads) {
  return with_number_type(call.dtype, [&]<class T>(T) -> std::unique_ptr<Task> {
    return std::make_unique<CumsumTask<T>>(std::move(call), threads);
  });
}

}  // namespace gradatim::cpu
