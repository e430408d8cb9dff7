#include "backends/cpu/runtime/matmul_task.h"

#include <algorithm>

#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::cpu {
namespace {

// What both tasks know.
class MatmulTaskBase : public Task {
 protected:
  MatmulTaskBase(MatmulCall call, Address terms, std::optional<EpilogueCall> epilogue)
      : call_(std::move(call)), terms_(terms), epilogue_(std::move(epilogue)) {}

  const MatmulCall& call() const { return call_; }
  bool has_epilogue() const { return epilogue_.has_value(); }

  // The epilogue's addresses lie at the start of the scratch.
  std::int64_t table_bytes() const {
    const auto tensors = epilogue_ ? std::ssize(epilogue_->tensors) : 0;
    return round_up(tensors * std::int64_t{sizeof(std::intptr_t)}, kAlignment);
  }

  // Where a later layer's result goes. With no frame, only its strides.
  Matrix term(const Frame* frame, int layer) const {
    const std::int64_t size = call_.columns.strides[2];
    const Matrix all{nullptr, call_.columns.extent * size, size};
    if (frame == nullptr) return all;
    return Matrix{frame->at(terms_), all.row_stride, size}.from((layer - 1) * call_.rows.extent, 0);
  }

  void run_epilogue(const Frame& frame, const ProductBlock& block) const {
    const auto& [kernel, tensors, row_strides, column_strides] = *epilogue_;
    auto* addresses = reinterpret_cast<std::intptr_t*>(frame.scratch);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      addresses[i] = frame.number(tensors[i]) + block.rows.begin * row_strides[i] +
                     block.columns.begin * column_strides[i];
    }
    frame.kernel<LoopKernel>(kernel)(block.rows.size(), block.columns.size(), addresses,
                                     row_strides.data(), column_strides.data());
  }

 private:
  MatmulCall call_;
  Address terms_;
  std::optional<EpilogueCall> epilogue_;
};

// Each part takes a run of items: a cell of a layer, in one product of the batch.
class MatmulTask final : public MatmulTaskBase {
 public:
  MatmulTask(MatmulCall given, Multiplier multiplier, const ProductGrid& grid, int threads,
             Address terms, std::optional<EpilogueCall> epilogue)
      : MatmulTaskBase(std::move(given), terms, std::move(epilogue)),
        multiplier_(std::move(multiplier)),
        grid_(grid),
        cells_(grid.cells()),
        items_(iterations(call().batch) * grid.layers() * std::ssize(cells_)),
        parts_(static_cast<int>(std::clamp<std::int64_t>(items_, 1, threads))) {
    for (int layer = 0; layer < grid_.layers(); ++layer) {
      for (const std::vector<ProductBlock>& cell : cells_) {
        for (const ProductBlock& block : cell) prepare(layer, block);
      }
    }
  }

  int parts() const override { return parts_; }
  std::int64_t scratch_bytes() const override { return table_bytes() + scratch_bytes_; }
  std::int64_t packed_bytes() const override { return packed_bytes_; }

  void run(const Frame& frame, int part) const override {
    Frame rest = frame;
    rest.scratch += table_bytes();
    Multiplier::Epilogue epilogue;
    if (has_epilogue()) epilogue = [&](const ProductBlock& block) { run_epilogue(frame, block); };

    const Range items = share(items_, parts_, part);
    const std::int64_t terms = iterations(call().summed);
    for (std::int64_t item = items.begin; item < items.end; ++item) {
      const std::int64_t product = item / std::ssize(cells_);
      const auto layer = static_cast<int>(product % grid_.layers());
      for (std::int64_t term = 0; term < terms; ++term) {
        std::array<std::intptr_t, 3> offsets{};
        advance(call().batch, product / grid_.layers(), offsets);
        advance(call().summed, term, offsets);
        Product whole = product_of(&frame, layer, term > 0);
        whole.a.data = frame.at(call().tensors[0]) + offsets[0];
        whole.b.data = frame.at(call().tensors[1]) + offsets[1];
        if (layer == 0) whole.c.data = frame.at(call().tensors[2]) + offsets[2];
        for (const ProductBlock& block : cells_[item % std::ssize(cells_)])
          multiplier_.multiply(rest, whole, block, grid_.depth_of(layer), epilogue);
      }
    }
  }

 private:
  Product product_of(const Frame* frame, int layer, bool is_later_term) const {
    Product whole = call().product();
    if (layer > 0) whole.c = term(frame, layer);
    whole.accumulate = is_later_term || (layer == 0 && call().accumulate);
    return whole;
  }

  void prepare(int layer, const ProductBlock& block) {
    const Range depth = grid_.depth_of(layer);
    for (const bool is_later : {false, true}) {
      if (is_later && call().summed.empty()) continue;
      scratch_bytes_ = std::max(
          scratch_bytes_, multiplier_.prepare(product_of(nullptr, layer, is_later), block, depth));
    }
    packed_bytes_ += iterations(call().batch) * iterations(call().summed) *
                     multiplier_.packed_bytes(block, depth);
  }

  Multiplier multiplier_;
  ProductGrid grid_;
  std::vector<std::vector<ProductBlock>> cells_;
  std::int64_t items_;
  int parts_;
  std::int64_t scratch_bytes_ = 0;
  std::int64_t packed_bytes_ = 0;
};

// Its parts share out the rows, and add the layers in order.
class SumOfLayersTask final : public MatmulTaskBase {
 public:
  SumOfLayersTask(MatmulCall given, int layers, int threads, Address terms,
                  std::optional<EpilogueCall> epilogue)
      : MatmulTaskBase(std::move(given), terms, std::move(epilogue)),
        layers_(layers),
        parts_(count_parts(layers * call().rows.extent * call().columns.extent, call().rows.extent,
                           threads)) {}

  int parts() const override { return parts_; }
  std::int64_t scratch_bytes() const override { return table_bytes(); }
  std::int64_t summed_bytes() const override {
    return layers_ * call().rows.extent * term(nullptr, 1).row_stride;
  }

  void run(const Frame& frame, int part) const override {
    const std::int64_t columns = call().columns.extent;
    Matrix c = call().product().c;
    c.data = frame.at(call().tensors[2]);
    const Range rows = share(call().rows.extent, parts_, part);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      for (int layer = 1; layer < layers_; ++layer)
        add(term(&frame, layer).from(row, 0), c.from(row, 0), 1, columns);
      if (has_epilogue()) run_epilogue(frame, {{row, row + 1}, {0, columns}});
    }
  }

 private:
  int layers_;
  int parts_;
};

}  // namespace

Product MatmulCall::product() const {
  return {.a = {nullptr, rows.strides[0], depth.strides[0]},
          .b = {nullptr, depth.strides[1], columns.strides[1]},
          .c = {nullptr, rows.strides[2], columns.strides[2]},
          .rows = rows.extent,
          .columns = columns.extent,
          .depth = depth.extent,
          .accumulate = accumulate};
}

Tasks make_matmul_tasks(MatmulCall call, Multiplier multiplier, const ProductGrid& grid,
                        int threads, Address terms, std::optional<EpilogueCall> epilogue) {
  std::unique_ptr<Task> sum;
  if (grid.layers() > 1) {
    sum = std::make_unique<SumOfLayersTask>(call, grid.layers(), threads, terms,
                                            std::exchange(epilogue, std::nullopt));
  }
  Tasks tasks;
  tasks.push_back(std::make_unique<MatmulTask>(std::move(call), std::move(multiplier), grid,
                                               threads, terms, std::move(epilogue)));
  if (sum) tasks.push_back(std::move(sum));
  return tasks;
}

}  // namespace gradatim::cpu
