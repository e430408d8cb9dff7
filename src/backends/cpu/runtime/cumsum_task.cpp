#include "backends/cpu/runtime/cumsum_task.h"

#include <algorithm>
#include <type_traits>

#include "backends/cpu/runtime/numbers.h"

namespace gradatim::cpu {
namespace {

// Of a block: its totals stay in the first-level cache.
constexpr std::int64_t kMostColumns = 256;

// How the work is cut. A block is one row, or else rows that lie side by side in memory, as the
// columns of a matrix do. Those are summed together.
struct CumsumCut {
  CumsumCut(const CumsumCall& call, int threads) : batch(call.rows) {
    constexpr std::int64_t kLeastColumns = 16;
    // With chunks, every element is added twice.
    constexpr std::int64_t kLeastChunks = 3;
    const auto size = static_cast<std::int64_t>(size_of(call.dtype));
    if (!batch.empty() && batch.back().strides == Strides{size, size}) {
      columns = take_innermost(batch, 2).extent;
      width = std::clamp(round_up(columns / threads, kLeastColumns), kLeastColumns, kMostColumns);
    }
    blocks = iterations(batch) * ceil_div(columns, width);
    const std::int64_t elements = iterations(call.rows) * call.along.extent;
    const std::int64_t spare =
        count_parts(elements, elements, threads) / std::max<std::int64_t>(1, blocks);
    if (spare >= kLeastChunks) chunks = spare;
    parts = count_parts(elements, blocks * chunks, threads);
  }

  Loops batch;
  std::int64_t columns = 1;
  std::int64_t width = 1;
  std::int64_t blocks = 0;
  std::int64_t chunks = 1;
  int parts = 1;
};

// A result is the total of the earlier chunks plus the sum so far of its own. So the last of one
// chunk is exactly what the next starts from, and sums of terms that are not negative never fall.
template <class T, std::int64_t Width>
class CumsumTask final : public Task {
 public:
  CumsumTask(const CumsumCall& call, CumsumCut cut, Address scratch, bool finds_totals)
      : tensors_(call.tensors),
        along_(call.along),
        cut_(std::move(cut)),
        scratch_(scratch),
        finds_totals_(finds_totals) {}

  int parts() const override { return cut_.parts; }

  void run(const Frame& frame, int part) const override {
    const Range units = share(cut_.blocks * cut_.chunks, cut_.parts, part);
    for (std::int64_t unit = units.begin; unit < units.end; ++unit)
      run_chunk(frame, unit / cut_.chunks, unit % cut_.chunks);
  }

 private:
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

  Total* totals_of(const Frame& frame, std::int64_t block, std::int64_t chunk) const {
    return reinterpret_cast<Total*>(frame.at(scratch_)) +
           (block * cut_.chunks + chunk) * cut_.width;
  }

  void run_chunk(const Frame& frame, std::int64_t block, std::int64_t chunk) const {
    const std::int64_t across = ceil_div(cut_.columns, cut_.width);
    const std::int64_t first = block % across * cut_.width;
    const std::int64_t count = Width == 1 ? 1 : std::min(cut_.width, cut_.columns - first);
    std::array<std::intptr_t, 2> offsets{};
    advance(cut_.batch, block / across, offsets);
    const std::byte* from = frame.at(tensors_[0]) + offsets[0];
    std::byte* to = frame.at(tensors_[1]) + offsets[1];
    const std::array steps{along_.strides[0], along_.strides[1]};
    const bool finds_totals = finds_totals_;

    std::array<Total, Width> before{};
    for (std::int64_t earlier = 0; earlier < chunk && !finds_totals; ++earlier) {
      for (std::int64_t k = 0; k < count; ++k) before[k] += totals_of(frame, block, earlier)[k];
    }
    std::array<Total, Width> sums{};
    const Range positions = share(along_.extent, static_cast<int>(cut_.chunks), chunk);
    for (std::int64_t i = positions.begin; i < positions.end; ++i) {
      const T* terms = reinterpret_cast<const T*>(from + i * steps[0]) + first;
#pragma omp simd
      for (std::int64_t k = 0; k < count; ++k) sums[k] += terms[k];
      if (finds_totals) continue;
      T* results = reinterpret_cast<T*>(to + i * steps[1]) + first;
#pragma omp simd
      for (std::int64_t k = 0; k < count; ++k) results[k] = static_cast<T>(before[k] + sums[k]);
    }
    if (finds_totals) std::copy_n(sums.begin(), count, totals_of(frame, block, chunk));
  }

  std::array<Address, 2> tensors_;
  Loop along_;
  CumsumCut cut_;
  Address scratch_;
  bool finds_totals_;
};

}  // namespace

std::int64_t cumsum_scratch_bytes(const CumsumCall& call, int threads) {
  const CumsumCut cut(call, threads);
  return cut.chunks == 1 ? 0 : cut.blocks * cut.chunks * cut.width * std::int64_t{sizeof(double)};
}

void add_cumsum_tasks(Tasks& tasks, const CumsumCall& call, Address scratch, int threads) {
  const CumsumCut cut(call, threads);
  const auto make = [&](bool finds_totals) {
    return with_number_type(call.dtype, [&]<class T>(T) -> std::unique_ptr<Task> {
      if (cut.width == 1)
        return std::make_unique<CumsumTask<T, 1>>(call, cut, scratch, finds_totals);
      return std::make_unique<CumsumTask<T, kMostColumns>>(call, cut, scratch, finds_totals);
    });
  };
  if (cut.chunks > 1) tasks.push_back(make(/*finds_totals=*/true));
  tasks.push_back(make(/*finds_totals=*/false));
}

}  // namespace gradatim::cpu
