// Each pixel of a source row is loaded once, and used by every pair of a tap and a pixel of the
// tile that meets it.
#include "backends/cpu/codegen/depthwise.h"

#include <array>
#include <map>

#include "codegen/emitter.h"
#include "codegen/nodes.h"

namespace gradatim::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;
using enum Emitter::Parameter;

class DepthwiseEmitter {
 public:
  DepthwiseEmitter(llvm::Module& module, const std::string& name, const DepthwiseTile& tile)
      : out_(module, name,
             std::array{integer, integer, integer, integer, integer, pointer, integer, integer,
                        pointer, pointer, integer, pointer, integer}),
        tile_(tile),
        vector_(llvm::FixedVectorType::get(out_.getFloatTy(), tile.lanes)) {
    for (std::int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
      for (std::int64_t tap = 0; tap < tile.taps; ++tap)
        meetings_[pixel * tile.stride + tap * tile.dilation].push_back({pixel, tap});
    }
  }

  void run() {
    Value* last = out_.CreateSub(argument(kChannels), out_.getInt64(tile_.lanes));
    out_.loop(argument(kTiles), 1, [&](Value* tile) {
      Value* pixel = times(tile, tile_.pixels);
      Value* column = out_.CreateAdd(argument(kColumn), times(pixel, tile_.stride));
      out_.loop(argument(kChannels), tile_.lanes, [&](Value* next) {
        Value* channel = out_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, next, last);
        const auto from_channel = [&](Argument image, DType dtype) {
          return out_.CreatePtrAdd(argument(image), times(channel, size_of(dtype)));
        };
        const DType pixel_dtype = tile_.is_for_weights ? tile_.dtype : DType::f32;
        const Place place{column,
                          step(from_channel(kSource, tile_.dtype), column, kSourcePixelStride),
                          step(argument(kFilters),
                               out_.CreateUDiv(next, out_.getInt64(tile_.lanes)), kVectorStride),
                          step(from_channel(kPixels, pixel_dtype), pixel, kPixelStride)};
        tile_.is_for_weights ? add_to_filters(place) : apply_filters(place);
      });
    });
    out_.CreateRetVoid();
  }

 private:
  enum Argument : std::uint8_t {
    kTiles,
    kChannels,
    kRows,
    kColumn,
    kWidth,
    kSource,
    kSourceRowStride,
    kSourcePixelStride,
    kZeros,
    kFilters,
    kVectorStride,
    kPixels,
    kPixelStride,
  };

  // Where one tile's operands start, for one vector of channels.
  struct Place {
    Value* column;
    Value* source;
    Value* filters;
    Value* pixels;
  };

  struct Meeting {
    std::int64_t pixel, tap;
  };

  Value* argument(Argument which) const { return out_.argument(which); }
  Value* times(Value* count, std::uint64_t factor) {
    return out_.CreateMul(count, out_.getInt64(factor));
  }
  Value* step(Value* start, Value* count, Argument stride) {
    return out_.CreatePtrAdd(start, out_.CreateMul(count, argument(stride)));
  }
  Value* multiply_add(Value* a, Value* b, Value* c) {
    return out_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {vector_}, {a, b, c});
  }

  Value* load_widened(Value* address) {
    llvm::Type* type =
        llvm::FixedVectorType::get(codegen::memory_type(out_, tile_.dtype), tile_.lanes);
    return codegen::emit_convert(out_, out_.load_lanes(type, address, nullptr), tile_.dtype,
                                 DType::f32);
  }

  Value* load_source(const Place& place, Value* row, std::int64_t offset) {
    Value* distance = out_.getInt64(offset);
    // A negative column is a large unsigned one.
    Value* is_inside = out_.CreateICmpULT(out_.CreateAdd(place.column, distance), argument(kWidth));
    Value* address = step(step(place.source, row, kSourceRowStride), distance, kSourcePixelStride);
    return load_widened(out_.CreateSelect(is_inside, address, argument(kZeros)));
  }

  Value* pixel_at(const Place& place, std::int64_t pixel) {
    return step(place.pixels, out_.getInt64(pixel), kPixelStride);
  }

  Value* tap_at(const Place& place, Value* row, std::int64_t tap) {
    return out_.CreateConstGEP1_64(
        vector_, out_.CreateGEP(vector_, place.filters, times(row, tile_.taps)), tap);
  }

  void apply_filters(const Place& place) {
    std::vector<llvm::AllocaInst*> sums(tile_.pixels);
    for (llvm::AllocaInst*& sum : sums) sum = out_.variable(llvm::Constant::getNullValue(vector_));
    out_.loop(argument(kRows), 1, [&](Value* row) {
      std::vector<Value*> weights(tile_.taps);
      for (const auto& [offset, meetings] : meetings_) {
        Value* x = load_source(place, row, offset);
        for (const auto& [pixel, tap] : meetings) {
          if (pixel == 0) weights[tap] = out_.load_lanes(vector_, tap_at(place, row, tap), nullptr);
          out_.CreateStore(multiply_add(x, weights[tap], out_.read(sums[pixel])), sums[pixel]);
        }
      }
    });
    for (std::int64_t pixel = 0; pixel < tile_.pixels; ++pixel)
      out_.store_lanes(out_.read(sums[pixel]), pixel_at(place, pixel), nullptr);
  }

  // A tile's terms are summed by themselves first, which rounds less than one long sum.
  void add_to_filters(const Place& place) {
    std::vector<Value*> d_y;
    for (std::int64_t pixel = 0; pixel < tile_.pixels; ++pixel)
      d_y.push_back(load_widened(pixel_at(place, pixel)));
    out_.loop(argument(kRows), 1, [&](Value* row) {
      std::vector<Value*> sums(tile_.taps);
      for (const auto& [offset, meetings] : meetings_) {
        Value* x = load_source(place, row, offset);
        for (const auto& [pixel, tap] : meetings) {
          sums[tap] =
              pixel == 0 ? out_.CreateFMul(x, d_y[0]) : multiply_add(x, d_y[pixel], sums[tap]);
          if (pixel + 1 < tile_.pixels) continue;
          Value* total = tap_at(place, row, tap);
          out_.store_lanes(out_.CreateFAdd(out_.load_lanes(vector_, total, nullptr), sums[tap]),
                           total, nullptr);
        }
      }
    });
  }

  Emitter out_;
  DepthwiseTile tile_;
  llvm::Type* vector_;
  // By the source pixel's distance from the first.
  std::map<std::int64_t, std::vector<Meeting>> meetings_;
};

}  // namespace

KernelSource depthwise_kernel_source(const DepthwiseTile& tile) {
  Hasher hasher;
  hasher.add(std::string_view("depthwise"));
  hasher.add(tile.is_for_weights);
  hasher.add(tile.dtype);
  hasher.add(
      std::vector<std::int64_t>{tile.lanes, tile.pixels, tile.taps, tile.stride, tile.dilation});
  return {hasher.finish(), [tile](llvm::Module& module, const std::string& name) {
            DepthwiseEmitter(module, name, tile).run();
          }};
}

}  // namespace gradatim::cpu
