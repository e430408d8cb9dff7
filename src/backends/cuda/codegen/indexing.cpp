// The kernels of gather, scatter_add, cumsum and check.
#include <bit>

#include "backends/cuda/codegen/flat_kernel.h"
#include "codegen/nodes.h"

namespace gradatim::cuda {
namespace {

using llvm::Value;
using enum codegen::Emitter::Parameter;

// The order of an Indexing's strides.
enum Tensor : std::uint8_t { kTable, kIndices, kElements, kTensors };

Hasher key_of(const Indexing& indexing) {
  Hasher hasher;
  hasher.add(indexing.dtype);
  hash_into(hasher, indexing.index_loops);
  hash_into(hasher, indexing.row_loops);
  hasher.add(std::vector<std::int64_t>{indexing.lanes, indexing.axis_extent, indexing.axis_stride});
  return hasher;
}

// The loops over the indices and then over the vectors of a row.
Loops vector_loops(const Indexing& indexing) {
  Loops loops = indexing.index_loops;
  loops.insert(loops.end(), indexing.row_loops.begin(), indexing.row_loops.end());
  if (indexing.lanes == 1) return loops;
  loops.back().extent /= indexing.lanes;
  for (std::int64_t& stride : loops.back().strides) stride *= indexing.lanes;
  return loops;
}

llvm::Type* vector_type(GpuEmitter& out, const Indexing& indexing) {
  llvm::Type* element = codegen::memory_type(out, indexing.dtype);
  return indexing.lanes == 1 ? element : llvm::FixedVectorType::get(element, indexing.lanes);
}

// An index out of range comes back as the extent.
Value* load_index(GpuEmitter& out, Value* address, std::int64_t extent, Value* failure) {
  Value* index = out.load(out.getInt64Ty(), address);
  Value* is_outside = out.CreateICmpUGE(index, out.number(extent));
  out.when(is_outside, [&] { out.report_failure(failure, index); });
  return out.CreateSelect(is_outside, out.number(extent), index);
}

// The low bits of a key, which hold its position.
int position_bits(const Indexing& indexing) {
  return std::bit_width(static_cast<std::uint64_t>(indexing.index_loops.back().extent));
}

Value* key_address(GpuEmitter& out, Value* keys, Value* position) {
  return out.CreateGEP(out.getInt64Ty(), keys, position);
}

Value* add(GpuEmitter& out, DType dtype, Value* a, Value* b) {
  return codegen::emit_pointwise(out, ir::OpKind::add, dtype, dtype, std::array{a, b});
}

}  // namespace

GpuKernel gather_kernel(const Indexing& indexing) {
  const Loops loops = vector_loops(indexing);
  const auto body = [=](GpuEmitter& out, Value* item) {
    const std::vector<Value*> offsets = out.offsets(loops, item, kTensors);
    const auto address = [&](Tensor tensor) {
      return out.CreatePtrAdd(out.parameter(tensor), offsets[tensor]);
    };
    Value* index =
        load_index(out, address(kIndices), indexing.axis_extent, out.parameter(kTensors));
    llvm::Type* type = vector_type(out, indexing);
    // A scan may use the result as its next index, and the error must not name a stale one.
    llvm::AllocaInst* found = out.variable(llvm::Constant::getNullValue(type));
    out.when(out.CreateICmpNE(index, out.number(indexing.axis_extent)), [&] {
      Value* from = out.CreatePtrAdd(address(kTable), out.times(index, indexing.axis_stride));
      out.CreateStore(out.load(type, from), found);
    });
    out.store(out.read(found), address(kElements));
  };
  return flat_kernel("gather", key_of(indexing), {pointer, pointer, pointer, integer},
                     iterations(loops), indexing.is_predicated, body);
}

GpuKernel scatter_keys_kernel(const Indexing& indexing) {
  const std::int64_t count = iterations(indexing.index_loops);
  const auto body = [=](GpuEmitter& out, Value* item) {
    Value* offset = out.offsets(indexing.index_loops, item, kTensors)[kIndices];
    Value* index = load_index(out, out.CreatePtrAdd(out.parameter(0), offset), indexing.axis_extent,
                              out.parameter(2));
    Value* position = out.divide(item, indexing.index_loops.back().extent, count).second;
    out.store(out.CreateOr(out.CreateShl(index, position_bits(indexing)), position),
              key_address(out, out.parameter(1), item));
  };
  return flat_kernel("scatter_keys", key_of(indexing), {pointer, pointer, integer}, count,
                     /*is_predicated=*/false, body);
}

// A key's new place is its place in its own run, plus the number of smaller keys in the other.
GpuKernel merge_kernel(std::int64_t lists, std::int64_t length) {
  const auto body = [=](GpuEmitter& out, Value* item) {
    Value* run = out.parameter(2);
    Value* position = out.divide(item, length, lists * length).second;
    Value* list = out.CreateSub(item, position);
    const auto key_at = [&](Value* place) {
      return out.load(out.getInt64Ty(),
                      key_address(out, out.parameter(0), out.CreateAdd(list, place)));
    };
    const auto at_most_length = [&](Value* place) {
      return out.CreateBinaryIntrinsic(llvm::Intrinsic::umin, place, out.number(length));
    };
    Value* key = key_at(position);
    // Runs are a power of two long.
    Value* own_start = out.CreateAnd(position, out.CreateNeg(run));
    Value* other_start = at_most_length(out.CreateXor(own_start, run));

    Value* first_larger =
        out.partition_point(other_start, at_most_length(out.CreateAdd(other_start, run)),
                            [&](Value* place) { return out.CreateICmpULT(key_at(place), key); });
    Value* in_pair = out.CreateAnd(position, out.CreateNot(run));
    Value* place = out.CreateAdd(in_pair, out.CreateSub(first_larger, other_start));
    out.store(key, key_address(out, out.parameter(1), out.CreateAdd(list, place)));
  };
  Hasher key;
  key.add(length);
  return flat_kernel("merge", key, {pointer, pointer, integer}, lists * length,
                     /*is_predicated=*/false, body);
}

// The threads of the first key with each index own that row of the table.
GpuKernel scatter_add_kernel(const Indexing& indexing) {
  Loops loops = vector_loops(indexing);
  const std::int64_t count = iterations(loops);
  const std::int64_t keys = iterations(indexing.index_loops);
  Loop& along = loops[indexing.index_loops.size() - 1];
  const std::int64_t length = along.extent;
  // The keys say which update comes next.
  const std::int64_t update_stride = std::exchange(along.strides[kElements], 0);
  const int bits = position_bits(indexing);

  const auto body = [=](GpuEmitter& out, Value* item) {
    Value* first = out.divide(item, count / keys, count).first;
    Value* position = out.divide(first, length, keys).second;
    Value* end = out.CreateAdd(out.CreateSub(first, position), out.number(length));
    const auto key_at = [&](Value* place) {
      return out.load(out.getInt64Ty(), key_address(out, out.parameter(1), place));
    };
    Value* index = out.CreateLShr(key_at(first), bits);
    const auto has_index = [&](Value* place) {
      return out.CreateICmpEQ(out.CreateLShr(key_at(place), bits), index);
    };
    out.return_if(out.CreateICmpEQ(index, out.number(indexing.axis_extent)));
    out.when(out.CreateIsNotNull(position),
             [&] { out.return_if(has_index(out.CreateSub(first, out.number(1)))); });

    const std::vector<Value*> offsets = out.offsets(loops, item, kTensors);
    llvm::Type* type = vector_type(out, indexing);
    Value* row = out.CreatePtrAdd(
        out.parameter(0), out.CreateAdd(offsets[kTable], out.times(index, indexing.axis_stride)));
    llvm::AllocaInst* total = out.variable(out.load(type, row));
    llvm::AllocaInst* next = out.variable(first);
    const auto goes_on = [&] {
      Value* is_inside = out.CreateICmpULT(out.read(next), end);
      return out.CreateAnd(is_inside,
                           has_index(out.CreateSelect(is_inside, out.read(next), first)));
    };
    out.while_loop(goes_on, [&] {
      Value* update = out.CreateAnd(key_at(out.read(next)), (std::uint64_t{1} << bits) - 1);
      Value* offset = out.CreateAdd(offsets[kElements], out.times(update, update_stride));
      Value* term = out.load(type, out.CreatePtrAdd(out.parameter(2), offset));
      out.CreateStore(add(out, indexing.dtype, out.read(total), term), total);
      out.CreateStore(out.CreateAdd(out.read(next), out.number(1)), next);
    });
    out.store(out.read(total), row);
  };
  return flat_kernel("scatter_add", key_of(indexing), {pointer, pointer, pointer}, count,
                     indexing.is_predicated, body);
}

// A warp takes a long row 32 elements at a time. Other rows get a thread each.
GpuKernel cumsum_kernel(DType dtype, const Loops& rows, const Loop& along, bool is_predicated) {
  constexpr std::int64_t kManyRows = 4096;
  const bool is_dense = along.strides[0] == static_cast<std::int64_t>(size_of(dtype));
  const int sharers =
      along.extent >= kWarpSize && (is_dense || iterations(rows) < kManyRows) ? kWarpSize : 1;
  const std::int64_t count = iterations(rows) * sharers;
  const DType wide = is_floating(dtype) ? DType::f64 : dtype;

  const auto body = [=](GpuEmitter& out, Value* item) {
    const std::pair<Value*, Value*> place = out.divide(item, sharers, count);
    const std::vector<Value*> offsets = out.offsets(rows, place.first, 2);
    Value* lane = place.second;
    Value* zero = llvm::Constant::getNullValue(codegen::register_type(out, wide));
    llvm::AllocaInst* carry = out.variable(zero);
    out.loop(out.number(along.extent), sharers, [&](Value* start) {
      Value* position = out.CreateAdd(start, lane);
      Value* is_inside = out.CreateICmpULT(position, out.number(along.extent));
      const auto address = [&](int tensor) {
        return out.CreatePtrAdd(
            out.parameter(tensor),
            out.CreateAdd(offsets[tensor], out.times(position, along.strides[tensor])));
      };
      llvm::AllocaInst* term = out.variable(zero);
      out.when(is_inside, [&] {
        Value* element = out.load(codegen::memory_type(out, dtype), address(0));
        out.CreateStore(codegen::emit_convert(out, element, dtype, wide), term);
      });
      // Over ever larger sets of lanes: the total of the set, and that up to this lane.
      Value* total = out.read(term);
      Value* prefix = total;
      for (int distance = 1; distance < sharers; distance *= 2) {
        Value* other = out.shuffle(total, distance);
        Value* is_later = out.CreateIsNotNull(out.CreateAnd(lane, distance));
        prefix = out.CreateSelect(is_later, add(out, wide, other, prefix), prefix);
        total = add(out, wide, total, other);
      }
      Value* result =
          codegen::emit_convert(out, add(out, wide, out.read(carry), prefix), wide, dtype);
      out.when(is_inside, [&] { out.store(result, address(1)); });
      out.CreateStore(add(out, wide, out.read(carry), total), carry);
    });
  };
  Hasher key;
  key.add(dtype);
  hash_into(key, rows);
  hash_into(key, {along});
  return flat_kernel("cumsum", key, {pointer, pointer}, count, is_predicated, body);
}

GpuKernel check_kernel() {
  const auto body = [](GpuEmitter& out, Value* /*item*/) {
    out.when(out.CreateIsNull(out.load(out.getInt8Ty(), out.parameter(0))),
             [&] { out.report_failure(out.parameter(1), nullptr); });
  };
  return flat_kernel("check", {}, {pointer, integer}, 1, /*is_predicated=*/false, body);
}

}  // namespace gradatim::cuda
