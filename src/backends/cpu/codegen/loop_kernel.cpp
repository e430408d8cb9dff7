// A row takes one pass for each reduction that must wait for another, and each pass computes again
// what it needs of the row. The last pass makes all the stores.
#include "backends/cpu/codegen/loop_kernel.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "codegen/emitter.h"
#include "codegen/nodes.h"

namespace gradatim::cpu {
namespace {

using codegen::Emitter;
using codegen::Reducer;
using ir::OpKind;
using llvm::Value;
using lowering::Kernel;
using Node = Kernel::Node;
using Role = Kernel::Role;
using enum Emitter::Parameter;

// How far apart a tensor's elements lie along the vectorized loop.
enum class Step : std::uint8_t { zero, unit, any };

std::vector<Step> classify(const Kernel& kernel, std::span<const std::int64_t> strides) {
  std::vector<Step> steps(strides.size(), Step::any);
  const auto look_at = [&](int tensor, std::size_t unit) {
    if (strides[tensor] == 0) steps[tensor] = Step::zero;
    if (strides[tensor] == static_cast<std::int64_t>(unit)) steps[tensor] = Step::unit;
  };
  for (const Node& node : kernel.nodes()) {
    if (node.role == Role::load) look_at(node.tensor, size_of(node.dtype));
    if (node.role == Role::counter) look_at(node.tensor, 1);
  }
  for (const Kernel::Store& store : kernel.stores())
    look_at(store.tensor, size_of(kernel.nodes()[store.node].dtype));
  return steps;
}

// Which elements a piece of code is for.
struct Lanes {
  // 1 for scalar code.
  int width = 1;
  // Null if every lane counts.
  Value* mask = nullptr;
};

class LoopEmitter {
 public:
  LoopEmitter(llvm::Module& module, const std::string& name, const Kernel& kernel, Vectors vectors,
              std::span<const Step> steps, int lanes, const ShortLoop& known)
      : out_(module, name, std::array{integer, integer, pointer, pointer, pointer}),
        kernel_(kernel),
        nodes_(kernel.nodes()),
        vectors_(vectors),
        steps_(steps),
        lanes_(lanes),
        known_(known),
        last_pass_(kernel.last_pass()) {}

  void run() {
    for (const Node& node : nodes_) {
      if (node.tensor >= 0) load_arguments(node.tensor);
    }
    for (const Kernel::Store& store : kernel_.stores()) load_arguments(store.tensor);
    if (known_.vectors > 0) {
      emit_rows(all_rows());
    } else {
      loop(Vectors::outer, out_.argument(0),
           [&](Value* row, Lanes lanes) { emit_rows({{row, lanes}}); });
    }
    out_.CreateRetVoid();
  }

 private:
  struct Tensor {
    Value* start;
    Value* outer_stride;
    Value* inner_stride;
    // Where the current row starts.
    Value* row = nullptr;
  };

  // One row, or a vector of them.
  struct Row {
    Value* index;
    Lanes lanes;
    // What `values_` holds for it, and the totals of the current pass.
    std::vector<Value*> values;
    std::map<std::size_t, llvm::AllocaInst*> totals;
  };

  std::vector<Row> all_rows() {
    std::vector<Row> rows;
    for (std::int64_t v = 0; v < known_.vectors; ++v)
      rows.push_back({out_.getInt64(v * lanes_), {lanes_}});
    if (known_.tail > 0)
      rows.back().lanes.mask = out_.first_lanes(out_.getInt64(known_.tail), lanes_);
    return rows;
  }

  void for_each_row(std::vector<Row>& rows, llvm::function_ref<void(Row&)> body) {
    for (Row& row : rows) {
      for (auto& [number, tensor] : tensors_)
        tensor.row =
            out_.CreatePtrAdd(tensor.start, out_.CreateMul(row.index, tensor.outer_stride));
      row.values.resize(nodes_.size());
      values_.swap(row.values);
      body(row);
      values_.swap(row.values);
    }
  }

  void load_arguments(int tensor) {
    const auto entry = [&](unsigned argument) {
      llvm::Type* type = out_.getInt64Ty();
      return out_.CreateLoad(type, out_.CreateConstGEP1_64(type, out_.argument(argument), tensor));
    };
    tensors_[tensor] = {out_.CreateIntToPtr(entry(2), out_.getPtrTy()), entry(3), entry(4)};
  }

  // The vectorized loop runs whole vectors, and then one with a mask.
  void loop(Vectors which, Value* count, llvm::function_ref<void(Value*, Lanes)> body) {
    if (which != vectors_) {
      out_.loop(count, 1, [&](Value* index) { body(index, {}); });
      return;
    }
    Value* left = out_.CreateAnd(count, lanes_ - 1);
    Value* whole = out_.CreateSub(count, left);
    out_.loop(whole, lanes_, [&](Value* index) { body(index, {lanes_}); });
    out_.when(out_.CreateIsNotNull(left), [&] {
      body(whole,
           {lanes_, out_.first_lanes(known_.tail > 0 ? out_.getInt64(known_.tail) : left, lanes_)});
    });
  }

  // A tensor that stands still along the inner loop is read once for the row.
  bool once_per_row(const Node& node) const {
    return node.per_row || (node.role == Role::load && vectors_ == Vectors::inner &&
                            steps_[node.tensor] == Step::zero);
  }

  // The rows share each pass of the inner loop.
  void emit_rows(std::vector<Row> rows) {
    for (int pass = 0; pass <= last_pass_ + 1; ++pass) {
      for_each_row(rows, [&](const Row& row) {
        for (std::size_t id = 0; id < nodes_.size(); ++id) {
          if (nodes_[id].stage == pass && once_per_row(nodes_[id]) && !nodes_[id].reduces())
            values_[id] = compute(nodes_[id], nullptr, row.lanes);
        }
      });
      if (pass <= last_pass_) emit_pass(pass, rows);
    }
    for_each_row(rows, [&](const Row& row) {
      for (const Kernel::Store& kept : kernel_.stores()) {
        if (nodes_[kept.node].per_row) store(kept.node, kept.tensor, nullptr, row.lanes);
      }
    });
  }

  void emit_pass(int pass, std::vector<Row>& rows) {
    const int width = vectors_ == Vectors::none ? 1 : lanes_;
    std::vector<bool> needed(nodes_.size());
    std::vector<Kernel::Store> stores;
    for (const Kernel::Store& store : kernel_.stores()) {
      if (pass != last_pass_ || nodes_[store.node].per_row) continue;
      stores.push_back(store);
      needed[store.node] = true;
    }
    for (std::size_t id = nodes_.size(); id-- > 0;) {
      const Node& node = nodes_[id];
      const bool is_due = node.reduces() && nodes_[id].stage == pass + 1;
      if (is_due) {
        for (Row& row : rows)
          row.totals[id] = out_.variable(splat(Reducer(out_, node).identity(), width));
      }
      if (once_per_row(node)) needed[id] = false;
      if (!is_due && !needed[id]) continue;
      for (const int operand : node.operands) needed[operand] = true;
    }

    loop(Vectors::inner, out_.argument(1), [&](Value* column, Lanes column_lanes) {
      for_each_row(rows, [&](const Row& row) {
        const Lanes lanes = vectors_ == Vectors::inner ? column_lanes : row.lanes;
        for (std::size_t id = 0; id < nodes_.size(); ++id) {
          if (needed[id]) values_[id] = compute(nodes_[id], column, lanes);
        }
        for (const auto& [id, total] : row.totals) accumulate(nodes_[id], total, lanes);
        for (const Kernel::Store& kept : stores) store(kept.node, kept.tensor, column, lanes);
      });
    });
    for_each_row(rows, [&](Row& row) {
      for (const auto& [id, total] : std::exchange(row.totals, {}))
        values_[id] = finish(nodes_[id], out_.read(total));
    });
  }

  Value* splat(Value* value, int width) { return codegen::widened(out_, value, width); }

  // `column` is null outside the inner loop.
  Value* compute(const Node& node, Value* column, Lanes lanes) {
    switch (node.role) {
      case Role::load: return load(node, column, lanes);
      case Role::counter: return count(node.tensor, column, lanes);
      case Role::literal: return codegen::emit_literal(out_, node);
      case Role::op: break;
    }
    std::vector<Value*> operands;
    operands.reserve(node.operands.size());
    for (const int operand : node.operands)
      operands.push_back(splat(values_[operand], lanes.width));
    if (node.kind == OpKind::broadcast) return operands[0];
    if (node.kind == OpKind::random) {
      Value* key = out_.CreateLoad(out_.getInt64Ty(), tensors_.at(node.tensor).start);
      return codegen::emit_random(out_, node.dtype, key, operands[0]);
    }
    return codegen::emit_pointwise(out_, node.kind, nodes_[node.operands.back()].dtype, node.dtype,
                                   operands);
  }

  // ---- Memory

  // Of the first lane.
  Value* address(int number, std::size_t element_bytes, Value* column) {
    const Tensor& tensor = tensors_.at(number);
    if (column == nullptr) return tensor.row;
    const bool is_known = vectors_ == Vectors::inner && steps_[number] == Step::unit;
    Value* stride = is_known ? out_.getInt64(element_bytes) : tensor.inner_stride;
    return out_.CreatePtrAdd(tensor.row, out_.CreateMul(column, stride));
  }

  // From the first lane to each.
  Value* lane_offsets(int number) {
    const Tensor& tensor = tensors_.at(number);
    Value* stride = vectors_ == Vectors::inner ? tensor.inner_stride : tensor.outer_stride;
    return out_.CreateMul(out_.lane_numbers(out_.getInt64Ty(), lanes_), splat(stride, lanes_));
  }

  Value* count(int tensor, Value* column, Lanes lanes) {
    Value* first = out_.CreatePtrToInt(address(tensor, 1, column), out_.getInt64Ty());
    if (lanes.width == 1 || steps_[tensor] == Step::zero) return first;
    return out_.CreateAdd(splat(first, lanes_), steps_[tensor] == Step::unit
                                                    ? out_.lane_numbers(out_.getInt64Ty(), lanes_)
                                                    : lane_offsets(tensor));
  }

  Value* load(const Node& node, Value* column, Lanes lanes) {
    llvm::Type* element = codegen::memory_type(out_, node.dtype);
    Value* first = address(node.tensor, size_of(node.dtype), column);
    Value* value = nullptr;
    if (lanes.width == 1 || steps_[node.tensor] == Step::zero) {
      value = out_.CreateLoad(element, first);
    } else if (steps_[node.tensor] == Step::unit) {
      value = out_.load_lanes(llvm::FixedVectorType::get(element, lanes_), first, lanes.mask);
    } else {
      llvm::Type* type = llvm::FixedVectorType::get(element, lanes_);
      value = out_.CreateMaskedGather(type, out_.CreatePtrAdd(first, lane_offsets(node.tensor)),
                                      llvm::Align(size_of(node.dtype)), lanes.mask,
                                      llvm::Constant::getNullValue(type));
    }
    return codegen::from_memory(out_, node.dtype, value);
  }

  void store(int node, int tensor, Value* column, Lanes lanes) {
    const DType dtype = nodes_[node].dtype;
    Value* value = codegen::to_memory(out_, dtype, splat(values_[node], lanes.width));
    Value* first = address(tensor, size_of(dtype), column);
    if (lanes.width == 1) {
      out_.CreateStore(value, first);
    } else if (steps_[tensor] == Step::unit) {
      out_.store_lanes(value, first, lanes.mask);
    } else {
      out_.CreateMaskedScatter(value, out_.CreatePtrAdd(first, lane_offsets(tensor)),
                               llvm::Align(size_of(dtype)), lanes.mask);
    }
  }

  // ---- Reductions

  void accumulate(const Node& node, llvm::AllocaInst* total, Lanes lanes) {
    Value* term = splat(values_[node.operands[0]], lanes.width);
    Value* before = out_.read(total);
    Value* after = Reducer(out_, node).add_term(before, term);
    out_.CreateStore(lanes.mask == nullptr ? after : out_.CreateSelect(lanes.mask, after, before),
                     total);
  }

  Value* finish(const Node& node, Value* total) {
    const Reducer reducer(out_, node);
    return reducer.result(vectors_ == Vectors::inner ? reducer.across_lanes(total) : total);
  }

  Emitter out_;
  const Kernel& kernel_;
  const std::vector<Node>& nodes_;
  Vectors vectors_;
  std::span<const Step> steps_;
  int lanes_;
  ShortLoop known_;
  int last_pass_;
  std::map<int, Tensor> tensors_;
  // Each node's latest value. It is a scalar where all its lanes would be equal.
  std::vector<Value*> values_;
};

}  // namespace

KernelSource loop_kernel_source(Kernel kernel, Vectors vectors,
                                std::span<const std::int64_t> strides, const Target& target,
                                const ShortLoop& known) {
  std::vector<Step> steps =
      vectors == Vectors::none ? std::vector(strides.size(), Step::any) : classify(kernel, strides);
  Hasher hasher;
  hasher.add(kernel.hash());
  hasher.add(vectors);
  hasher.add(steps);
  hasher.add(std::vector{known.tail, known.vectors});
  return {hasher.finish(),
          [kernel = std::move(kernel), vectors, steps = std::move(steps), lanes = target.lanes,
           known](llvm::Module& module, const std::string& name) {
            LoopEmitter(module, name, kernel, vectors, steps, lanes, known).run();
          }};
}

}  // namespace gradatim::cpu
