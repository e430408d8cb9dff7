// A stable merge sort. Each thread takes one element, and finds its rank by counting those that
// precede it. So no two threads write one place, and none waits for another.
#include "backends/cuda/codegen/flat_kernel.h"
#include "codegen/lanes.h"
#include "codegen/nodes.h"

namespace gradatim::cuda {
namespace {

using codegen::Lanes;

// One thread's view of its row.
class SortedRow {
 public:
  SortedRow(GpuEmitter& out, const SortPass& pass, llvm::Value* row)
      : out_(out), pass_(pass), row_(integer(row)), offsets_(out.offsets(pass.rows, row, 2)) {}

  // For the first pass: compares the element with the others of its run.
  void rank_in_run(llvm::Value* place) const {
    const Lanes position = integer(place);
    const Lanes run = position / pass_.run;
    const Lanes end = at_most((run + 1) * pass_.run, pass_.along.extent);
    const Element own = element(position);
    llvm::AllocaInst* next = out_.variable((run * pass_.run).value());
    llvm::AllocaInst* rank = out_.variable(out_.number(0));
    out_.while_loop([&] { return ((read(next) < end) & (read(rank) < pass_.size)).value(); },
                    [&] {
                      const Lanes is_before = precedes(element(read(next)), own);
                      out_.CreateStore((read(rank) + cast(is_before, DType::i64)).value(), rank);
                      out_.CreateStore((read(next) + 1).value(), next);
                    });
    write(run, read(rank), position);
  }

  // For a later pass: adds the element's rank in its own list to its rank in the other of the pair.
  void merge(const SortPass& before, llvm::Value* place) const {
    const auto listed = [&](Lanes at) {
      return element(integer(out_.load(out_.getInt64Ty(), list_address(1, before, at))));
    };
    const Element own = listed(integer(place));
    const Lanes run = integer(place) / before.per_run();
    const Lanes begin = at_most((run ^ 1) * before.per_run(), before.per_row());
    const Lanes end = at_most(begin + before.per_run(), before.per_row());
    const Lanes first_later =
        integer(out_.partition_point(begin.value(), end.value(), [&](llvm::Value* at) {
          return precedes(listed(integer(at)), own).value();
        }));
    write(run >> 1, integer(place) - run * before.per_run() + first_later - begin, own.position);
  }

 private:
  struct Element {
    Lanes value;
    Lanes position;
  };

  Lanes integer(llvm::Value* value) const { return {out_, value, DType::i64}; }
  Lanes read(llvm::AllocaInst* variable) const { return integer(out_.read(variable)); }

  // In the operand or in the result.
  llvm::Value* address(unsigned parameter, std::size_t tensor, Lanes position) const {
    const Lanes offset = integer(offsets_[tensor]) + position * pass_.along.strides[tensor];
    return out_.CreatePtrAdd(out_.parameter(parameter), offset.value());
  }

  llvm::Value* list_address(unsigned parameter, const SortPass& writer, Lanes place) const {
    return out_.CreateGEP(out_.getInt64Ty(), out_.parameter(parameter),
                          (row_ * writer.per_row() + place).value());
  }

  Element element(Lanes position) const {
    const DType dtype = pass_.dtype == DType::boolean ? DType::u8 : pass_.dtype;
    llvm::Value* value = out_.load(codegen::memory_type(out_, dtype), address(0, 0, position));
    return {{out_, value, dtype}, position};
  }

  Lanes precedes(const Element& a, const Element& b) const {
    const auto is_less = [](Lanes x, Lanes y) { return (x < y) | (is_nan(y) & ~is_nan(x)); };
    const Lanes low = pass_.descending ? b.value : a.value;
    const Lanes high = pass_.descending ? a.value : b.value;
    return select(a.position < b.position, ~is_less(high, low), is_less(low, high));
  }

  void write(Lanes run, Lanes rank, Lanes position) const {
    out_.return_if((rank >= pass_.size).value());
    out_.store(position.value(), pass_.is_last()
                                     ? address(2, 1, rank)
                                     : list_address(2, pass_, run * pass_.per_run() + rank));
  }

  GpuEmitter& out_;
  const SortPass& pass_;
  Lanes row_;
  std::vector<llvm::Value*> offsets_;
};

}  // namespace

GpuKernel sort_kernel(const SortPass& pass, bool is_predicated) {
  const bool is_first = pass.run == SortPass::kFirstRun;
  SortPass before = pass;
  before.run /= 2;
  const std::int64_t per_row = is_first ? pass.along.extent : before.per_row();
  const std::int64_t count = iterations(pass.rows) * per_row;
  const auto body = [=](GpuEmitter& out, llvm::Value* item) {
    const auto [number, place] = out.divide(item, per_row, count);
    const SortedRow row(out, pass, number);
    is_first ? row.rank_in_run(place) : row.merge(before, place);
  };
  Hasher key;
  key.add(pass.dtype);
  hash_into(key, pass.rows);
  hash_into(key, {pass.along});
  key.add(std::vector<std::int64_t>{pass.size, pass.descending ? 1 : 0, pass.run});
  return flat_kernel(is_first ? "sort_runs" : "sort_merge", key,
                     std::vector(3, codegen::Emitter::Parameter::pointer), count, is_predicated,
                     body);
}

}  // namespace gradatim::cuda
