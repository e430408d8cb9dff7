#include "backends/cpu/runtime/pack_task.h"

#include <algorithm>

#include "base/shape.h"

namespace gradatim::cpu {
namespace {

class PackTask final : public Task {
 public:
  PackTask(const PackCall& call, int threads) : call_(call) {
    const std::int64_t down = ceil_div(call.rows, Packer::kDepthGrain);
    const std::int64_t across = ceil_div(call.columns, column_grain());
    // A part reads whole lines, unless there are too few.
    const bool has_enough = (call.packer.packing.transposes ? across : down) >= threads;
    splits_columns_ = has_enough ? call.packer.packing.transposes : across > down;
    parts_ = count_parts(call.rows * call.columns, splits_columns_ ? across : down, threads);
  }

  int parts() const override { return parts_; }
  std::int64_t packed_bytes() const override {
    return call_.rows * call_.columns * static_cast<std::int64_t>(size_of(dtype()));
  }

  void run(const Frame& frame, int part) const override {
    const Range rows = splits_columns_ ? Range{0, call_.rows}
                                       : share(call_.rows, parts_, part, Packer::kDepthGrain);
    const Range columns = splits_columns_ ? share(call_.columns, parts_, part, column_grain())
                                          : Range{0, call_.columns};
    const Matrix from{frame.at(call_.from), call_.row_stride, call_.column_stride};
    if (!call_.layout) {
      const Matrix to = call_.packer.packed_left(frame.at(call_.to), call_.columns);
      call_.packer.pack(frame, from.from(rows.begin, columns.begin), rows.size(), columns.size(),
                        to.from(rows.begin, columns.begin).data, to.row_stride);
      return;
    }
    const PackedMatrix& layout = *call_.layout;
    const std::int64_t block = layout.depth_block;
    for (std::int64_t k = rows.begin / block * block; k < rows.end; k += block) {
      call_.packer.pack_right(frame, layout.panels, from.from(k, columns.begin),
                              std::min(block, call_.rows - k), columns.size(),
                              frame.at(call_.to) + layout.offset(k, columns.begin),
                              {std::max(rows.begin, k) - k, std::min(rows.end - k, block)});
    }
  }

 private:
  DType dtype() const { return call_.packer.packing.to; }
  std::int64_t column_grain() const {
    return call_.layout ? call_.layout->panels.width : Packer::kDepthGrain;
  }

  PackCall call_;
  bool splits_columns_;
  int parts_;
};

}  // namespace

std::unique_ptr<Task> make_pack_task(const PackCall& call, int threads) {
  return std::make_unique<PackTask>(call, threads);
}

}  // namespace gradatim::cpu
