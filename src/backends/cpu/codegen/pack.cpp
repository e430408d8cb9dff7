#include "backends/cpu/codegen/pack.h"

#include <array>

#include "codegen/emitter.h"
#include "codegen/nodes.h"

namespace gradatim::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;
using enum Emitter::Parameter;

class PackEmitter {
 public:
  PackEmitter(llvm::Module& module, const std::string& name, const Packing& packing)
      : out_(module, name, std::array{integer, integer, pointer, integer, pointer, integer}),
        packing_(packing) {}

  void run() {
    out_.loop(out_.argument(kLines), packing_.block_lines(), [&](Value* line) {
      out_.loop(out_.argument(kLength), packing_.block_length(),
                [&](Value* position) { emit_block(line, position); });
    });
    out_.CreateRetVoid();
  }

 private:
  enum Argument : std::uint8_t { kLines, kLength, kFrom, kLineStride, kTo, kRowStride };
  // Weights come from main memory, in lines too short for the processor to see what is next.
  static constexpr std::int64_t kLinesAhead = 16;

  Value* plus(Value* x, std::int64_t y) { return out_.CreateAdd(x, out_.getInt64(y)); }

  Value* load(Value* line, Value* position) {
    llvm::Type* element = codegen::memory_type(out_, packing_.from);
    const auto address = [&](Value* of_line) {
      Value* offset = out_.CreateMul(of_line, out_.argument(kLineStride));
      return out_.CreateGEP(element, out_.CreatePtrAdd(out_.argument(kFrom), offset), position);
    };
    Value* ahead = address(plus(line, kLinesAhead * packing_.word_lines()));
    for (std::size_t at = 0; at < packing_.block_length() * size_of(packing_.from); at += 64)
      out_.prefetch(out_.CreatePtrAdd(ahead, out_.getInt64(at)));

    Value* value = out_.load_lanes(llvm::FixedVectorType::get(element, packing_.block_length()),
                                   address(line), nullptr);
    value = codegen::from_memory(out_, packing_.from, value);
    DType dtype = packing_.from;
    for (const DType next : {packing_.rounds ? DType::bf16 : dtype, packing_.to}) {
      if (next != dtype) value = codegen::emit_convert(out_, value, dtype, next);
      dtype = next;
    }
    return codegen::to_memory(out_, dtype, value);
  }

  Value* load_words(Value* line, Value* position) {
    llvm::Type* words = llvm::FixedVectorType::get(out_.getInt32Ty(), packing_.lanes);
    Value* first = load(line, position);
    if (packing_.pairs == Packing::Pairs::none) return first;
    if (packing_.pairs == Packing::Pairs::within_lines) return out_.CreateBitCast(first, words);
    Value* second = out_.CreateZExt(load(plus(line, 1), position), words);
    return out_.CreateOr(out_.CreateZExt(first, words), out_.CreateShl(second, 16));
  }

  // Each round swaps the squares of one size that lie off the diagonal.
  void transpose(std::vector<Value*>& rows) {
    const int lanes = packing_.lanes;
    for (int side = lanes / 2; side >= 1; side /= 2) {
      llvm::SmallVector<int> upper;
      llvm::SmallVector<int> lower;
      for (int lane = 0; lane < lanes; ++lane) {
        upper.push_back((lane & side) != 0 ? lanes + lane - side : lane);
        lower.push_back((lane & side) != 0 ? lanes + lane : lane + side);
      }
      for (int i = 0; i < lanes; ++i) {
        if ((i & side) != 0) continue;
        Value* above = rows[i];
        rows[i] = out_.CreateShuffleVector(above, rows[i + side], upper);
        rows[i + side] = out_.CreateShuffleVector(above, rows[i + side], lower);
      }
    }
  }

  void emit_block(Value* line, Value* position) {
    std::vector<Value*> vectors;
    for (int i = 0; i < packing_.block_lines(); i += packing_.word_lines())
      vectors.push_back(load_words(plus(line, i), position));
    Value* row = out_.CreateUDiv(line, out_.getInt64(packing_.word_lines()));
    Value* column = out_.CreateUDiv(position, out_.getInt64(packing_.word_length()));
    if (packing_.transposes) {
      transpose(vectors);
      std::swap(row, column);
    }
    for (std::int64_t i = 0; i < std::ssize(vectors); ++i) {
      Value* start = out_.CreatePtrAdd(out_.argument(kTo),
                                       out_.CreateMul(plus(row, i), out_.argument(kRowStride)));
      out_.store_lanes(vectors[i],
                       out_.CreateGEP(vectors[i]->getType()->getScalarType(), start, column),
                       nullptr);
    }
  }

  Emitter out_;
  Packing packing_;
};

}  // namespace

KernelSource pack_kernel_source(const Packing& packing) {
  const auto& [from, rounds, to, transposes, pairs, lanes] = packing;
  Hasher hasher;
  hasher.add(std::string_view("pack"));
  hasher.add(std::vector{from, to});
  hasher.add(pairs);
  hasher.add(std::vector{int{rounds}, int{transposes}, lanes});
  return {hasher.finish(), [packing](llvm::Module& module, const std::string& name) {
            PackEmitter(module, name, packing).run();
          }};
}

}  // namespace gradatim::cpu
