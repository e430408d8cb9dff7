#include "backends/cpu/codegen/winograd.h"

#include <llvm/Analysis/VectorUtils.h>

#include <algorithm>
#include <array>

#include "codegen/emitter.h"

namespace gradatim::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;
using enum Emitter::Parameter;
using Coefficients = std::vector<std::vector<float>>;
// A square of vectors, row by row.
using Square = std::vector<Value*>;

Coefficients transpose_of(const Coefficients& matrix) {
  Coefficients result(matrix.front().size());
  for (const std::vector<float>& row : matrix) {
    for (std::size_t j = 0; j < row.size(); ++j) result[j].push_back(row[j]);
  }
  return result;
}

// The M of M x Mt. A gradient goes through the transpose.
Coefficients matrix_of(WinogradTransform transform) {
  using enum WinogradTransform;
  if (transform == input) return {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}};
  if (transform == output) return {{1, 1, 1, 0}, {0, 1, -1, -1}};
  if (transform == output_gradient) return transpose_of(matrix_of(output));
  if (transform == filter_gradient) return transpose_of(matrix_of(filter));
  return {{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}};
}

// What both kinds of kernel need. Their last three arguments are the planes and their strides.
class WinogradEmitter {
 public:
  WinogradEmitter(llvm::Module& module, const std::string& name,
                  std::span<const Emitter::Parameter> parameters, WinogradTransform transform,
                  int lanes)
      : out_(module, name, parameters),
        transform_(transform),
        matrix_(matrix_of(transform)),
        lanes_(lanes),
        vector_(llvm::FixedVectorType::get(out_.getFloatTy(), lanes)) {}

  void emit_image_kernel() {
    const bool stores_pixels = transform_ == WinogradTransform::output;
    const std::size_t side = stores_pixels ? matrix_.size() : matrix_.front().size();
    out_.loop(out_.argument(0), 1, [&](Value* tile) {
      Value* table = out_.CreateGEP(llvm::ArrayType::get(out_.getPtrTy(), side * side),
                                    out_.argument(2), tile);
      std::vector<Value*> pixels;
      for (std::size_t i = 0; i < side * side; ++i) {
        pixels.push_back(
            out_.CreateLoad(out_.getPtrTy(), out_.CreateConstGEP1_64(out_.getPtrTy(), table, i)));
      }
      out_.loop(out_.argument(1), lanes_, [&](Value* channel) {
        Value* bytes = out_.CreateMul(channel, out_.getInt64(sizeof(float)));
        Value* offset = out_.CreateAdd(out_.argument(3), bytes);
        std::vector<Value*> in_image;
        for (Value* pixel : pixels) in_image.push_back(out_.CreatePtrAdd(pixel, offset));
        const std::vector<Value*> in_planes = plane_addresses(tile, bytes);
        store(transformed(load(stores_pixels ? in_planes : in_image)),
              stores_pixels ? in_image : in_planes);
      });
    });
    out_.CreateRetVoid();
  }

  void emit_filter_kernel() {
    out_.loop(out_.argument(0), 1, [&](Value* row) {
      Value* first = step(out_.argument(1), row, out_.argument(2));
      const std::vector<Value*> in_planes = plane_addresses(row, out_.getInt64(0));
      if (transform_ == WinogradTransform::filter_gradient)
        return store_filters(transformed(load(in_planes)), first);
      Square weights = load_filters(first);
      if (transform_ == WinogradTransform::reversed_filter) std::ranges::reverse(weights);
      store(transformed(weights), in_planes);
    });
    out_.CreateRetVoid();
  }

 private:
  // The nine weights of a filter are moved as three runs of four, which start here.
  static constexpr std::array kRunStarts = {0, 4, 5};

  Value* step(Value* start, Value* count, Value* stride) {
    return out_.CreatePtrAdd(start, out_.CreateMul(count, stride));
  }

  std::vector<Value*> plane_addresses(Value* row, Value* offset) {
    std::vector<Value*> addresses = {
        step(out_.CreatePtrAdd(out_.argument(4), offset), row, out_.argument(6))};
    while (addresses.size() < 16)
      addresses.push_back(out_.CreatePtrAdd(addresses.back(), out_.argument(5)));
    return addresses;
  }

  Square load(const std::vector<Value*>& addresses) {
    Square values;
    for (Value* address : addresses) values.push_back(out_.load_lanes(vector_, address, nullptr));
    return values;
  }

  void store(const Square& values, const std::vector<Value*>& addresses) {
    for (std::size_t i = 0; i < values.size(); ++i)
      out_.store_lanes(values[i], addresses[i], nullptr);
  }

  // M xt, for an x whose rows are as long as M's.
  Square times_transpose(const Square& x) {
    Square result;
    for (const std::vector<float>& row : matrix_) {
      for (std::size_t first = 0; first < x.size(); first += row.size()) {
        Value* sum = nullptr;
        for (std::size_t k = 0; k < row.size(); ++k) {
          if (row[k] == 0) continue;
          Value* term = out_.CreateFMul(x[first + k], llvm::ConstantFP::get(vector_, row[k]));
          sum = sum == nullptr ? term : out_.CreateFAdd(sum, term);
        }
        result.push_back(sum);
      }
    }
    return result;
  }

  Square transformed(const Square& x) { return times_transpose(times_transpose(x)); }

  // Transposes each 4x4 block that four lanes of the four vectors make.
  std::array<Value*, 4> transpose_blocks(std::array<Value*, 4> x) {
    const auto interleave = [&](Value* a, Value* b, int half) {
      llvm::SmallVector<int> mask;
      for (int lane = 0; lane < lanes_; ++lane)
        mask.push_back(lane / 4 * 4 + 2 * half + lane % 4 / 2 + lane % 2 * lanes_);
      return out_.CreateShuffleVector(a, b, mask);
    };
    for (int round = 0; round < 2; ++round) {
      x = {interleave(x[0], x[2], 0), interleave(x[0], x[2], 1), interleave(x[1], x[3], 0),
           interleave(x[1], x[3], 1)};
    }
    return x;
  }

  Value* weight_address(Value* first, int lane, int weight) {
    return out_.CreateConstGEP1_64(out_.getFloatTy(),
                                   step(first, out_.getInt64(lane), out_.argument(3)), weight);
  }

  Square load_filters(Value* first) {
    llvm::Type* run = llvm::FixedVectorType::get(out_.getFloatTy(), 4);
    Square weights(9);
    for (const int start : kRunStarts) {
      std::array<Value*, 4> rows{};
      for (int i = 0; i < 4; ++i) {
        std::vector<Value*> runs;
        for (int lane = i; lane < lanes_; lane += 4)
          runs.push_back(out_.load_lanes(run, weight_address(first, lane, start), nullptr));
        rows[i] = runs.size() == 1 ? runs[0] : llvm::concatenateVectors(out_, runs);
      }
      rows = transpose_blocks(rows);
      for (int i = 0; i < 4; ++i) {
        if (weights[start + i] == nullptr) weights[start + i] = rows[i];
      }
    }
    return weights;
  }

  void store_filters(const Square& weights, Value* first) {
    for (const int start : kRunStarts) {
      const std::array<Value*, 4> rows = transpose_blocks(
          {weights[start], weights[start + 1], weights[start + 2], weights[start + 3]});
      for (int lane = 0; lane < lanes_; ++lane) {
        Value* run = out_.CreateShuffleVector(rows[lane % 4],
                                              llvm::createSequentialMask(lane / 4 * 4, 4, 0));
        out_.store_lanes(run, weight_address(first, lane, start), nullptr);
      }
    }
  }

  Emitter out_;
  WinogradTransform transform_;
  Coefficients matrix_;
  int lanes_;
  llvm::Type* vector_;
};

}  // namespace

KernelSource winograd_kernel_source(WinogradTransform transform, int lanes) {
  Hasher hasher;
  hasher.add(std::string_view("winograd"));
  hasher.add(transform);
  hasher.add(lanes);
  return {hasher.finish(), [=](llvm::Module& module, const std::string& name) {
            if (transform < WinogradTransform::filter) {
              const std::array parameters{integer, integer, pointer, integer,
                                          pointer, integer, integer};
              WinogradEmitter(module, name, parameters, transform, lanes).emit_image_kernel();
            } else {
              const std::array parameters{integer, pointer, integer, integer,
                                          pointer, integer, integer};
              WinogradEmitter(module, name, parameters, transform, lanes).emit_filter_kernel();
            }
          }};
}

}  // namespace gradatim::cpu
