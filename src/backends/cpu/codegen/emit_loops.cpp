// LLVM code for a loop kernel.
//
// A row takes one pass for each reduction that must wait for another, and each pass computes again
// what it needs of the row. The last pass makes all the stores.
#include <algorithm>
#include <array>
#include <map>

#include "base/dtype.h"
#include "codegen/emitter.h"
#include "codegen/pointwise.h"
#include "lowering/kernel.h"

namespace gradatim::codegen {
namespace {

using ir::OpKind;
using llvm::Value;
using Node = Kernel::Node;
using Role = Kernel::Role;
using Step = Kernel::Step;
using Vectors = Kernel::Vectors;
using enum Emitter::Parameter;

bool reduces(const Node& node) { return info(node.kind).op_class == ir::OpClass::reduction; }

OpKind combiner(const Node& node) {
  return node.kind == OpKind::reduce_sum   ? OpKind::add
         : node.kind == OpKind::reduce_max ? OpKind::maximum
                                           : OpKind::minimum;
}

DType accumulator_dtype(const Node& node) {
  return node.kind == OpKind::reduce_sum && is_floating(node.dtype) ? DType::f64 : node.dtype;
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
  LoopEmitter(llvm::Module& module, const std::string& name, const Kernel& kernel, int lanes)
      : out_(module, name, std::array{integer, integer, pointer, pointer, pointer}),
        kernel_(kernel),
        nodes_(kernel.nodes()),
        lanes_(lanes),
        values_(nodes_.size()) {}

  void run() {
    plan_passes();
    for (const Node& node : nodes_) {
      if (node.tensor >= 0) load_arguments(node.tensor);
    }
    for (const Kernel::Store& store : kernel_.stores()) load_arguments(store.tensor);
    loop(Vectors::outer, out_.argument(0), {},
         [&](Value* row, Lanes lanes) { emit_row(row, lanes); });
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

  void plan_passes() {
    for (const Node& node : nodes_) {
      int pass = 0;
      for (const int operand : node.operands) pass = std::max(pass, ready_[operand]);
      if (!node.per_row || reduces(node)) last_pass_ = std::max(last_pass_, pass);
      ready_.push_back(reduces(node) ? pass + 1 : pass);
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
  void loop(Vectors which, Value* count, Lanes around,
            llvm::function_ref<void(Value*, Lanes)> body) {
    if (which != kernel_.vectors()) {
      out_.loop(count, 1, [&](Value* index) { body(index, around); });
      return;
    }
    Value* left = out_.CreateAnd(count, lanes_ - 1);
    Value* whole = out_.CreateSub(count, left);
    out_.loop(whole, lanes_, [&](Value* index) { body(index, {lanes_}); });
    out_.when(out_.CreateIsNotNull(left),
              [&] { body(whole, {lanes_, out_.first_lanes(left, lanes_)}); });
  }

  // A tensor that stands still along the inner loop is read once for the row.
  bool once_per_row(const Node& node) const {
    return node.per_row || (node.role == Role::load && kernel_.vectors() == Vectors::inner &&
                            kernel_.step(node.tensor) == Step::zero);
  }

  void emit_row(Value* row, Lanes lanes) {
    for (auto& [number, tensor] : tensors_) {
      tensor.row = out_.CreatePtrAdd(tensor.start, out_.CreateMul(row, tensor.outer_stride));
    }
    for (int pass = 0; pass <= last_pass_ + 1; ++pass) {
      for (std::size_t id = 0; id < nodes_.size(); ++id) {
        if (ready_[id] == pass && once_per_row(nodes_[id]) && !reduces(nodes_[id])) {
          values_[id] = compute(nodes_[id], nullptr, lanes);
        }
      }
      if (pass <= last_pass_) emit_pass(pass, lanes);
    }
    for (const auto& [node, tensor] : kernel_.stores()) {
      if (nodes_[node].per_row) store(node, tensor, nullptr, lanes);
    }
  }

  void emit_pass(int pass, Lanes row_lanes) {
    const int width = kernel_.vectors() == Vectors::none ? 1 : lanes_;
    std::vector<bool> needed(nodes_.size());
    std::map<std::size_t, llvm::AllocaInst*> totals;
    std::vector<Kernel::Store> stores;
    for (const Kernel::Store& store : kernel_.stores()) {
      if (pass != last_pass_ || nodes_[store.node].per_row) continue;
      stores.push_back(store);
      needed[store.node] = true;
    }
    for (std::size_t id = nodes_.size(); id-- > 0;) {
      const Node& node = nodes_[id];
      const bool is_due = reduces(node) && ready_[id] == pass + 1;
      if (is_due) totals[id] = out_.variable(spread(identity(node), width));
      if (once_per_row(node)) needed[id] = false;
      if (!is_due && !needed[id]) continue;
      for (const int operand : node.operands) needed[operand] = true;
    }

    loop(Vectors::inner, out_.argument(1), row_lanes, [&](Value* column, Lanes lanes) {
      for (std::size_t id = 0; id < nodes_.size(); ++id) {
        if (needed[id]) values_[id] = compute(nodes_[id], column, lanes);
      }
      for (const auto& [id, total] : totals) accumulate(nodes_[id], total, lanes);
      for (const auto& [node, tensor] : stores) store(node, tensor, column, lanes);
    });
    for (const auto& [id, total] : totals) values_[id] = finish(nodes_[id], out_.read(total));
  }

  Value* spread(Value* value, int width) {
    return width == 1 || value->getType()->isVectorTy() ? value
                                                        : out_.CreateVectorSplat(width, value);
  }

  // `column` is null outside the inner loop.
  Value* compute(const Node& node, Value* column, Lanes lanes) {
    switch (node.role) {
      case Role::load: return load(node, column, lanes);
      case Role::counter: return count(node.tensor, column, lanes);
      case Role::literal: return literal(node);
      case Role::op: break;
    }
    std::vector<Value*> operands;
    operands.reserve(node.operands.size());
    for (const int operand : node.operands)
      operands.push_back(spread(values_[operand], lanes.width));
    if (node.kind == OpKind::broadcast) return operands[0];
    if (node.kind == OpKind::random) {
      Value* key = out_.CreateLoad(out_.getInt64Ty(), tensors_.at(node.tensor).start);
      return emit_random(out_, node.dtype, key, operands[0]);
    }
    return emit_pointwise(out_, node.kind, nodes_[node.operands.back()].dtype, node.dtype,
                          operands);
  }

  Value* literal(const Node& node) {
    llvm::Type* type = register_type(out_, node.dtype);
    return is_floating(node.dtype)
               ? llvm::ConstantFP::get(type, node.literal)
               : llvm::ConstantInt::getSigned(type, static_cast<std::int64_t>(node.literal));
  }

  // ---- Memory

  llvm::Type* memory_type(DType dtype) {
    return dtype == DType::boolean ? out_.getInt8Ty() : register_type(out_, dtype);
  }

  // Of the first lane.
  Value* address(int number, std::size_t element_bytes, Value* column) {
    const Tensor& tensor = tensors_.at(number);
    if (column == nullptr) return tensor.row;
    const bool is_known = kernel_.vectors() == Vectors::inner && kernel_.step(number) == Step::unit;
    Value* stride = is_known ? out_.getInt64(element_bytes) : tensor.inner_stride;
    return out_.CreatePtrAdd(tensor.row, out_.CreateMul(column, stride));
  }

  // From the first lane to each.
  Value* lane_offsets(int number) {
    const Tensor& tensor = tensors_.at(number);
    Value* stride = kernel_.vectors() == Vectors::inner ? tensor.inner_stride : tensor.outer_stride;
    return out_.CreateMul(out_.lane_numbers(out_.getInt64Ty(), lanes_), spread(stride, lanes_));
  }

  Value* count(int tensor, Value* column, Lanes lanes) {
    Value* first = out_.CreatePtrToInt(address(tensor, 1, column), out_.getInt64Ty());
    if (lanes.width == 1 || kernel_.step(tensor) == Step::zero) return first;
    return out_.CreateAdd(spread(first, lanes_), kernel_.step(tensor) == Step::unit
                                                     ? out_.lane_numbers(out_.getInt64Ty(), lanes_)
                                                     : lane_offsets(tensor));
  }

  Value* load(const Node& node, Value* column, Lanes lanes) {
    llvm::Type* element = memory_type(node.dtype);
    Value* first = address(node.tensor, size_of(node.dtype), column);
    Value* value = nullptr;
    if (lanes.width == 1 || kernel_.step(node.tensor) == Step::zero) {
      value = out_.CreateLoad(element, first);
    } else if (kernel_.step(node.tensor) == Step::unit) {
      value = out_.load_lanes(llvm::FixedVectorType::get(element, lanes_), first, lanes.mask);
    } else {
      llvm::Type* type = llvm::FixedVectorType::get(element, lanes_);
      value = out_.CreateMaskedGather(type, out_.CreatePtrAdd(first, lane_offsets(node.tensor)),
                                      llvm::Align(size_of(node.dtype)), lanes.mask,
                                      llvm::Constant::getNullValue(type));
    }
    return node.dtype == DType::boolean ? out_.CreateIsNotNull(value) : value;
  }

  void store(int node, int tensor, Value* column, Lanes lanes) {
    const DType dtype = nodes_[node].dtype;
    Value* value = spread(values_[node], lanes.width);
    if (dtype == DType::boolean) {
      value = out_.CreateZExt(value, value->getType()->getWithNewBitWidth(8));
    }
    Value* first = address(tensor, size_of(dtype), column);
    if (lanes.width == 1) {
      out_.CreateStore(value, first);
    } else if (kernel_.step(tensor) == Step::unit) {
      out_.store_lanes(value, first, lanes.mask);
    } else {
      out_.CreateMaskedScatter(value, out_.CreatePtrAdd(first, lane_offsets(tensor)),
                               llvm::Align(size_of(dtype)), lanes.mask);
    }
  }

  // ---- Reductions

  Value* identity(const Node& node) {
    llvm::Type* type = register_type(out_, accumulator_dtype(node));
    if (node.kind == OpKind::reduce_sum) return llvm::Constant::getNullValue(type);
    const bool lowest = node.kind == OpKind::reduce_max;
    if (is_floating(node.dtype)) return llvm::ConstantFP::getInfinity(type, lowest);
    const unsigned bits = type->getIntegerBitWidth();
    if (node.dtype == DType::boolean || node.dtype == DType::u8) {
      return out_.getInt(lowest ? llvm::APInt::getMinValue(bits) : llvm::APInt::getMaxValue(bits));
    }
    return out_.getInt(lowest ? llvm::APInt::getSignedMinValue(bits)
                              : llvm::APInt::getSignedMaxValue(bits));
  }

  Value* convert(Value* value, DType from, DType to) {
    return from == to ? value : emit_pointwise(out_, OpKind::convert, from, to, std::array{value});
  }

  Value* combine(const Node& node, Value* a, Value* b) {
    const DType dtype = accumulator_dtype(node);
    return emit_pointwise(out_, combiner(node), dtype, dtype, std::array{a, b});
  }

  void accumulate(const Node& node, llvm::AllocaInst* total, Lanes lanes) {
    Value* term = spread(values_[node.operands[0]], lanes.width);
    Value* before = out_.read(total);
    Value* after = combine(node, before, convert(term, node.dtype, accumulator_dtype(node)));
    out_.CreateStore(lanes.mask == nullptr ? after : out_.CreateSelect(lanes.mask, after, before),
                     total);
  }

  // Lanes that shared a row are combined pairwise, in a fixed order.
  Value* finish(const Node& node, Value* total) {
    if (kernel_.vectors() == Vectors::inner) {
      for (int half = lanes_ / 2; half >= 1; half /= 2) {
        llvm::SmallVector<int> low;
        llvm::SmallVector<int> high;
        for (int lane = 0; lane < half; ++lane) {
          low.push_back(lane);
          high.push_back(half + lane);
        }
        total = combine(node, out_.CreateShuffleVector(total, low),
                        out_.CreateShuffleVector(total, high));
      }
      total = out_.CreateExtractElement(total, std::uint64_t{0});
    }
    return convert(total, accumulator_dtype(node), node.dtype);
  }

  Emitter out_;
  const Kernel& kernel_;
  const std::vector<Node>& nodes_;
  int lanes_;
  // The first pass in which each node can be computed.
  std::vector<int> ready_;
  int last_pass_ = 0;
  std::map<int, Tensor> tensors_;
  // Each node's latest value. It is a scalar where all its lanes would be equal.
  std::vector<Value*> values_;
};

}  // namespace

KernelSource loop_kernel_source(Kernel kernel, const Target& target) {
  const Hash key = kernel.hash();
  return {key, [kernel = std::move(kernel), lanes = target.lanes](llvm::Module& module,
                                                                  const std::string& name) {
            LoopEmitter(module, name, kernel, lanes).run();
          }};
}

}  // namespace gradatim::codegen
