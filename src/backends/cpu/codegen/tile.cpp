// LLVM code for a register tile.
#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/codegen/tile.h"
#include "base/shape.h"
#include "base/storage.h"
#include "codegen/emitter.h"
#include "codegen/pointwise.h"

namespace gradatim::cpu {
namespace {

using codegen::Emitter;
using codegen::register_type;
using llvm::Value;
using enum Emitter::Parameter;

class TileEmitter {
 public:
  TileEmitter(llvm::Module& module, const std::string& name, const Tile& tile, bool masked)
      : out_(module, name,
             std::array{integer, integer, integer, pointer, integer, integer, pointer, integer,
                        pointer, integer, integer}),
        tile_(tile),
        element_(register_type(out_, tile.dtype)),
        vector_(llvm::FixedVectorType::get(element_, tile.lanes)),
        masks_(tile.vectors) {
    for (int v = 0; masked && v < tile_.vectors; ++v) {
      Value* left =
          out_.CreateSub(argument(kColumns), out_.getInt64(std::int64_t{v} * tile_.lanes));
      masks_[v] = out_.first_lanes(left, tile_.lanes);
    }
    // A constant mask becomes a narrower access, which is much quicker than a masked store.
    if (!masked && tile_.spare_lanes > 0)
      masks_.back() = out_.first_lanes(out_.getInt64(tile_.lanes - tile_.spare_lanes), tile_.lanes);
  }

  void run() {
    Value* tall_rows = tile_.short_rows == 0 ? argument(kRows) : rows_of_tall_tiles();
    out_.loop(tall_rows, tile_.rows, [&](Value* row) { emit_tile(row, tile_.rows); });
    if (tile_.short_rows > 0) {
      out_.loop(out_.CreateSub(argument(kRows), tall_rows), tile_.short_rows,
                [&](Value* row) { emit_tile(out_.CreateAdd(tall_rows, row), tile_.short_rows); });
    }
    out_.CreateRetVoid();
  }

 private:
  enum Argument : std::uint8_t {
    kRows,
    kColumns,
    kDepth,
    kA,
    kARowStride,
    kAColumnStride,
    kB,
    kBRowStride,
    kC,
    kCRowStride,
    kAccumulate,
  };

  Value* argument(Argument which) const { return out_.argument(which); }

  // One short tile takes a remainder that it can hold. Two take a smaller one with a tall tile's
  // rows.
  Value* rows_of_tall_tiles() {
    Value* rows = argument(kRows);
    Value* left = out_.CreateURem(rows, out_.getInt64(tile_.rows));
    const auto leaves_up_to = [&](int count) {
      return out_.CreateAnd(out_.CreateIsNotNull(left),
                            out_.CreateICmpSLE(left, out_.getInt64(count)));
    };
    Value* whole = out_.CreateSub(rows, left);
    Value* one_fewer = out_.CreateBinaryIntrinsic(
        llvm::Intrinsic::smax, out_.CreateSub(whole, out_.getInt64(tile_.rows)), out_.getInt64(0));
    return out_.CreateSelect(leaves_up_to(2 * tile_.short_rows - tile_.rows), one_fewer,
                             out_.CreateSelect(leaves_up_to(tile_.short_rows), whole, rows));
  }

  Value* step(Value* start, Value* count, Argument stride) {
    return out_.CreatePtrAdd(start, out_.CreateMul(count, argument(stride)));
  }

  Value* vector_at(Value* row, int v) { return out_.CreateConstGEP1_64(vector_, row, v); }

  Value* add(Value* a, Value* b) {
    return is_floating(tile_.dtype) ? out_.CreateFAdd(a, b) : out_.CreateAdd(a, b);
  }

  Value* multiply_add(Value* a, Value* b, Value* c) {
    if (!is_floating(tile_.dtype)) return add(out_.CreateMul(a, b), c);
    return out_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {vector_}, {a, b, c});
  }

  // Rows past the end repeat the last one, and store the same values over it.
  void emit_tile(Value* first_row, int height) {
    const auto for_each_register = [&](const auto& visit) {
      for (int r = 0; r < height; ++r) {
        for (int v = 0; v < tile_.vectors; ++v) visit(r, v, r * tile_.vectors + v);
      }
    };
    Value* last_row = out_.CreateSub(argument(kRows), out_.getInt64(1));
    std::vector<Value*> rows;
    std::vector<Value*> a_rows;
    for (int r = 0; r < height; ++r) {
      rows.push_back(out_.CreateBinaryIntrinsic(
          llvm::Intrinsic::smin, out_.CreateAdd(first_row, out_.getInt64(r)), last_row));
      a_rows.push_back(step(argument(kA), rows.back(), kARowStride));
    }
    std::vector<llvm::AllocaInst*> sums;
    for_each_register([&](int /*r*/, int /*v*/, int /*i*/) {
      sums.push_back(out_.variable(llvm::Constant::getNullValue(vector_)));
    });

    const auto c = [&](int r, int v) {
      return vector_at(step(argument(kC), rows[r], kCRowStride), v);
    };
    // The result is seldom in the cache, and arrives while the depth runs.
    for_each_register([&](int r, int v, int /*i*/) {
      if (v * tile_.lanes * size_of(tile_.dtype) % kAlignment == 0) out_.prefetch(c(r, v));
    });

    out_.loop(argument(kDepth), 1, [&](Value* k) {
      std::vector<Value*> b(tile_.vectors);
      for (int v = 0; v < tile_.vectors; ++v) {
        b[v] =
            out_.load_lanes(vector_, vector_at(step(argument(kB), k, kBRowStride), v), masks_[v]);
      }
      for_each_register([&](int r, int v, int i) {
        Value* a = out_.CreateLoad(element_, step(a_rows[r], k, kAColumnStride));
        out_.CreateStore(
            multiply_add(out_.CreateVectorSplat(tile_.lanes, a), b[v], out_.read(sums[i])),
            sums[i]);
      });
    });

    out_.when(out_.CreateIsNotNull(argument(kAccumulate)), [&] {
      for_each_register([&](int r, int v, int i) {
        out_.CreateStore(add(out_.read(sums[i]), out_.load_lanes(vector_, c(r, v), masks_[v])),
                         sums[i]);
      });
    });
    for_each_register(
        [&](int r, int v, int i) { out_.store_lanes(out_.read(sums[i]), c(r, v), masks_[v]); });
  }

  Emitter out_;
  Tile tile_;
  llvm::Type* element_;
  llvm::Type* vector_;
  // Null where every lane counts.
  std::vector<Value*> masks_;
};

}  // namespace

Tile Tile::choose(DType dtype, std::int64_t columns, const Target& target) {
  const int lanes = size_of(dtype) == 8 ? target.lanes / 2 : target.lanes;
  // Three quarters of the registers hold sums; the rest hold a row of b and an element of a.
  const int widest = target.registers / 8;
  const int vectors = static_cast<int>(std::min<std::int64_t>(widest, ceil_div(columns, lanes)));
  if (vectors < widest) return {dtype, lanes, 8, vectors};
  return {dtype, lanes, 6, vectors, /*spare_lanes=*/0, /*short_rows=*/4};
}

Tile Tile::span(DType dtype, std::int64_t columns, const Target& target) {
  // Sixteen registers hold four rows of three vectors, a row of b and an element of a.
  constexpr int kVectorsOfShortTile = 3;
  Tile tile = choose(dtype, columns, target);
  if (columns > tile.columns() && columns <= std::int64_t{kVectorsOfShortTile} * tile.lanes)
    tile = {dtype, tile.lanes, 4, kVectorsOfShortTile};
  if (0 < columns && columns < tile.columns())
    tile.spare_lanes = static_cast<int>(tile.columns() - columns);
  return tile;
}

Tile Tile::fit(DType dtype, std::int64_t rows, std::int64_t columns, const Target& target) {
  // More rows than this would need more pointers into `a` than there are registers.
  constexpr int kMostRows = 8;
  // Two multiply-adds or loads start in a cycle, and a sum can take another after four.
  constexpr int kLatency = 8;
  Tile best = choose(dtype, columns, target);
  const std::int64_t across = ceil_div(columns, best.lanes);
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (int r = 1; r <= std::min<std::int64_t>(rows, kMostRows); ++r) {
    const auto cost = [&](std::int64_t v) {
      return v == 0 ? 0 : std::max<std::int64_t>({r * v, r + v, kLatency}) + (r + v + 2) / 3;
    };
    for (int v = 1; v <= across && r * v + (r == 1 ? 0 : v) + 1 <= target.registers; ++v) {
      const std::int64_t total = ceil_div(rows, r) * (across / v * cost(v) + cost(across % v));
      if (total >= least) continue;
      least = total;
      best = {dtype, best.lanes, r, v};
    }
  }
  return best;
}

KernelSource tile_kernel_source(const Tile& tile, bool masked) {
  Hasher hasher;
  hasher.add(std::string_view("tile"));
  hasher.add(tile.dtype);
  hasher.add(std::vector{tile.lanes, tile.rows, tile.short_rows, tile.vectors,
                         masked ? 0 : tile.spare_lanes});
  hasher.add(masked);
  return {hasher.finish(), [tile, masked](llvm::Module& module, const std::string& name) {
            TileEmitter(module, name, tile, masked).run();
          }};
}

}  // namespace gradatim::cpu
