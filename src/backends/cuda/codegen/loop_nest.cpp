// The kernel of a loop nest, in any of the three tilings.
//
// A row takes one pass for each reduction that must wait for another, and the last pass makes the
// stores. A thread that is past the end of the rows, or of its row, works on the last element and
// drops the result, since all the lanes of a warp must reach a shuffle.
#include <map>

#include "backends/cuda/codegen/gpu_emitter.h"
#include "backends/cuda/codegen/kernels.h"
#include "codegen/nodes.h"

namespace gradatim::cuda {
namespace {

using codegen::Reducer;
using llvm::Value;
using lowering::Kernel;
using Node = Kernel::Node;
using Parameter = codegen::Emitter::Parameter;

std::vector<Parameter> parameters_of(const Kernel& kernel, std::size_t tensors, int batch) {
  std::vector<Parameter> all(tensors * batch, Parameter::pointer);
  for (const Node& node : kernel.nodes()) {
    for (int i = 0; node.role == Kernel::Role::counter && i < batch; ++i)
      all[i * tensors + node.tensor] = Parameter::integer;
  }
  return all;
}

class NestEmitter {
 public:
  NestEmitter(GpuEmitter& out, const Kernel& kernel, const Tiling& tiling, int batch)
      : out_(out),
        kernel_(kernel),
        nodes_(kernel.nodes()),
        tiling_(tiling),
        vector_strides_((tiling.is_by_rows ? tiling.along : tiling.rows.back()).strides),
        row_{.values = std::vector<Value*>(nodes_.size())} {
    choose_arguments(batch);
  }

  void run(bool is_predicated) {
    if (is_predicated) out_.return_if_failed();
    find_row();
    // Before anything is stored, since a result may take the place of an operand.
    bool loads_row = false;
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      if (nodes_[id].role != Kernel::Role::load || !nodes_[id].per_row) continue;
      value_of(id, row_);
      loads_row = true;
    }
    for (std::int64_t step = 0; tiling_.is_unrolled && step < tiling_.steps(); ++step)
      unrolled_.push_back(piece_at(out_.number(step), step + 1 == tiling_.steps()));
    for (int pass = 0; pass <= kernel_.last_pass(); ++pass) emit_pass(pass);
    store_row(loads_row);
  }

 private:
  // What a thread works on in one step, or what it knows of its whole row.
  struct Piece {
    // Its first position along the row. Null for the whole row.
    Value* column = nullptr;
    // Null if it always is.
    Value* is_inside = nullptr;
    // Of the nodes, once computed. A value is a scalar where all its lanes would be equal.
    std::vector<Value*> values;
  };

  // ---- Where a thread works

  void choose_arguments(int batch) {
    const std::size_t count = tiling_.is_vector.size();
    std::vector<llvm::AllocaInst*> chosen;
    for (std::size_t i = 0; i < count; ++i) chosen.push_back(out_.variable(out_.parameter(i)));
    for (int place = 1; place < batch; ++place) {
      out_.when(out_.CreateICmpEQ(out_.place_in_batch(), out_.number(place)), [&] {
        for (std::size_t i = 0; i < count; ++i)
          out_.CreateStore(out_.parameter(place * count + i), chosen[i]);
      });
    }
    for (llvm::AllocaInst* argument : chosen) starts_.push_back(out_.read(argument));
  }

  void find_row() {
    const std::int64_t sharers = tiling_.threads_per_row;
    const std::int64_t threads = tiling_.groups() * sharers;
    const bool fills_warps = sharers == 1 || threads % kWarpSize == 0;
    Value* thread = out_.thread_below(fills_warps ? threads : round_up(threads, kWarpSize));
    auto [group, place] = out_.divide(thread, sharers, round_up(threads, kWarpSize));
    place_in_row_ = place;
    if (!fills_warps) std::tie(group, row_.is_inside) = clamped(group, tiling_.groups());
    Loops loops = tiling_.rows;
    if (!tiling_.is_by_rows) {
      loops.back().extent /= tiling_.lanes;
      for (std::int64_t& stride : loops.back().strides) stride *= tiling_.lanes;
    }
    row_offsets_ = out_.offsets(loops, group, starts_.size());
  }

  // The position, if it is less than `count`, and whether it is.
  std::pair<Value*, Value*> clamped(Value* position, std::int64_t count) {
    Value* is_inside = out_.CreateICmpULT(position, out_.number(count));
    return {out_.CreateSelect(is_inside, position, out_.number(count - 1)), is_inside};
  }

  Piece piece_at(Value* step, bool may_be_last) {
    Value* position = out_.CreateAdd(out_.times(step, tiling_.threads_per_row), place_in_row_);
    Value* is_inside = nullptr;
    if (may_be_last && tiling_.pieces() % tiling_.threads_per_row != 0)
      std::tie(position, is_inside) = clamped(position, tiling_.pieces());
    return {out_.times(position, tiling_.is_by_rows ? tiling_.lanes : 1), is_inside,
            std::vector<Value*>(nodes_.size())};
  }

  void when_inside(const Piece& piece, llvm::function_ref<void()> body) {
    Value* condition = out_.getTrue();
    for (Value* is_inside : {row_.is_inside, piece.is_inside}) {
      if (is_inside != nullptr) condition = out_.CreateAnd(is_inside, condition);
    }
    out_.when(condition, body);
  }

  // ---- Passes

  void emit_pass(int pass) {
    std::map<int, llvm::AllocaInst*> totals;
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      const Node& node = nodes_[id];
      // Outside the loop, so that later code can use it.
      if (node.per_row && node.stage == pass) value_of(id, row_);
      if (node.reduces() && node.stage == pass + 1)
        totals[id] =
            out_.variable(codegen::widened(out_, Reducer(out_, node).identity(), tiling_.lanes));
    }
    std::vector<Kernel::Store> stores;
    for (const Kernel::Store& store : kernel_.stores()) {
      if (pass == kernel_.last_pass() && !nodes_[store.node].per_row) stores.push_back(store);
    }

    // All the loads come first, so that they are in flight together.
    const auto emit_pieces = [&](std::span<Piece> pieces) {
      for (Piece& piece : pieces) {
        for (const auto& [id, total] : totals) accumulate(nodes_[id], total, piece);
        for (const Kernel::Store& store : stores) value_of(store.node, piece);
      }
      for (const Piece& piece : pieces) {
        when_inside(piece, [&] {
          for (const Kernel::Store& store : stores) emit_store(store, piece);
        });
      }
    };
    if (tiling_.is_unrolled) {
      emit_pieces(unrolled_);
    } else {
      out_.loop(out_.number(tiling_.steps()), 1, [&](Value* step) {
        Piece piece = piece_at(step, /*may_be_last=*/true);
        emit_pieces({&piece, 1});
      });
    }
    for (const auto& [id, total] : totals) row_.values[id] = finish(nodes_[id], out_.read(total));
  }

  void store_row(bool loads_row) {
    std::vector<Kernel::Store> stores;
    for (const Kernel::Store& store : kernel_.stores()) {
      if (!nodes_[store.node].per_row) continue;
      stores.push_back(store);
      value_of(store.node, row_);
    }
    if (stores.empty()) return;
    // The other threads of the row must have read what the first now overwrites.
    if (loads_row && tiling_.threads_per_row > 1)
      tiling_.threads_per_row > kWarpSize ? out_.sync_block() : out_.sync_warp();
    when_inside({.is_inside = out_.CreateIsNull(place_in_row_)}, [&] {
      for (const Kernel::Store& store : stores) emit_store(store, row_);
    });
  }

  // ---- Values

  Value* value_of(int id, Piece& piece) {
    const Node& node = nodes_[id];
    Piece& owner = node.per_row ? row_ : piece;
    if (owner.values[id] == nullptr) owner.values[id] = compute(node, owner);
    return owner.values[id];
  }

  Value* compute(const Node& node, Piece& piece) {
    switch (node.role) {
      case Kernel::Role::load: return emit_load(node, piece);
      case Kernel::Role::literal: return codegen::emit_literal(out_, node);
      case Kernel::Role::counter:
        return by_lanes(node.tensor, piece, [&](Value* offset) {
          return out_.CreateAdd(starts_[node.tensor], offset);
        });
      case Kernel::Role::op: break;
    }
    std::vector<Value*> operands;
    int width = 1;
    for (const int operand : node.operands) {
      if (operands.emplace_back(value_of(operand, piece))->getType()->isVectorTy())
        width = tiling_.lanes;
    }
    for (Value*& operand : operands) operand = codegen::widened(out_, operand, width);
    if (node.kind == ir::OpKind::broadcast) return operands[0];
    if (node.kind == ir::OpKind::random) {
      Value* key = load_at(node.tensor, out_.getInt64Ty(), out_.number(0));
      return codegen::emit_random(out_, node.dtype, key, operands[0]);
    }
    return codegen::emit_pointwise(out_, node.kind, nodes_[node.operands.back()].dtype, node.dtype,
                                   operands);
  }

  // ---- Memory

  // Of a tensor in a piece. A value for each row has lanes only if they are of different rows.
  int width_of(const Piece& piece) const {
    return piece.column == nullptr && tiling_.is_by_rows ? 1 : tiling_.lanes;
  }

  Value* offset_of(int tensor, const Piece& piece, int lane) {
    Value* offset =
        out_.CreateAdd(row_offsets_[tensor], out_.number(lane * vector_strides_[tensor]));
    if (piece.column == nullptr) return offset;
    return out_.CreateAdd(offset, out_.times(piece.column, tiling_.along.strides[tensor]));
  }

  Value* by_lanes(int tensor, const Piece& piece, llvm::function_ref<Value*(Value*)> element_at) {
    Value* value = element_at(offset_of(tensor, piece, 0));
    if (vector_strides_[tensor] == 0) return value;
    value = codegen::widened(out_, value, width_of(piece));
    for (int lane = 1; lane < width_of(piece); ++lane)
      value = out_.CreateInsertElement(value, element_at(offset_of(tensor, piece, lane)), lane);
    return value;
  }

  Value* load_at(int tensor, llvm::Type* type, Value* offset) {
    if (Value* value = out_.preloaded(tensor, type, offset)) return value;
    return out_.load(type, out_.CreatePtrAdd(starts_[tensor], offset));
  }

  Value* emit_load(const Node& node, const Piece& piece) {
    llvm::Type* element = codegen::memory_type(out_, node.dtype);
    Value* value = tiling_.is_vector[node.tensor] && width_of(piece) > 1
                       ? load_at(node.tensor, llvm::FixedVectorType::get(element, tiling_.lanes),
                                 offset_of(node.tensor, piece, 0))
                       : by_lanes(node.tensor, piece, [&](Value* offset) {
                           return load_at(node.tensor, element, offset);
                         });
    return codegen::from_memory(out_, node.dtype, value);
  }

  void emit_store(const Kernel::Store& store, const Piece& piece) {
    const int width = width_of(piece);
    Value* value = codegen::to_memory(out_, nodes_[store.node].dtype,
                                      codegen::widened(out_, piece.values[store.node], width));
    const auto address = [&](int lane) {
      return out_.CreatePtrAdd(starts_[store.tensor], offset_of(store.tensor, piece, lane));
    };
    if (width == 1 || tiling_.is_vector[store.tensor]) return out_.store(value, address(0));
    for (int lane = 0; lane < width; ++lane)
      out_.store(out_.CreateExtractElement(value, lane), address(lane));
  }

  // ---- Reductions

  void accumulate(const Node& node, llvm::AllocaInst* total, Piece& piece) {
    const auto operand = [&](int i) {
      return codegen::widened(out_, value_of(node.operands[i], piece), tiling_.lanes);
    };
    Value* term = operand(0);
    Value* before = out_.read(total);
    Value* after = node.kind == ir::OpKind::contract ? out_.CreateFMA(term, operand(1), before)
                                                     : Reducer(out_, node).add_term(before, term);
    if (piece.is_inside != nullptr) after = out_.CreateSelect(piece.is_inside, after, before);
    out_.CreateStore(after, total);
  }

  // Each of `lanes` neighbours gets the total of all, in a fixed order.
  Value* across_threads(const Reducer& reducer, Value* total, int lanes) {
    for (int distance = lanes / 2; distance >= 1; distance /= 2)
      total = reducer.combine(total, out_.shuffle(total, distance));
    return total;
  }

  Value* finish(const Node& node, Value* total) {
    const Reducer reducer(out_, node);
    if (!tiling_.is_by_rows) return reducer.result(total);
    total = across_threads(reducer, reducer.across_lanes(total),
                           std::min(tiling_.threads_per_row, kWarpSize));
    const int warps = tiling_.threads_per_row / kWarpSize;
    if (warps <= 1) return reducer.result(total);

    // Each reduction has an array of its own, so one barrier is enough.
    const DType dtype = node.accumulator_dtype();
    llvm::Type* element = codegen::memory_type(out_, dtype);
    Value* array = out_.shared_array(element, warps);
    const auto [warp, lane] = out_.divide(place_in_row_, kWarpSize, tiling_.threads_per_row);
    out_.when(out_.CreateIsNull(lane), [&, warp = warp] {
      out_.store(codegen::to_memory(out_, dtype, total), out_.CreateGEP(element, array, warp));
    });
    out_.sync_block();
    Value* term =
        out_.load(element, out_.CreateGEP(element, array, out_.CreateAnd(lane, warps - 1)));
    return reducer.result(across_threads(reducer, codegen::from_memory(out_, dtype, term), warps));
  }

  GpuEmitter& out_;
  const Kernel& kernel_;
  const std::vector<Node>& nodes_;
  const Tiling& tiling_;
  // From one lane to the next.
  const Strides& vector_strides_;
  // For each tensor.
  std::vector<Value*> starts_;
  std::vector<Value*> row_offsets_;
  Value* place_in_row_ = nullptr;
  Piece row_;
  std::vector<Piece> unrolled_;
};

}  // namespace

GpuKernel loop_nest_kernel(const Kernel& kernel, const Tiling& tiling, bool is_predicated,
                           int batch) {
  Hasher hasher;
  hasher.add(kernel.hash());
  tiling.hash_into(hasher);
  hasher.add(is_predicated);
  hasher.add(batch);
  const auto work = [=](GpuEmitter& out) {
    NestEmitter(out, kernel, tiling, batch).run(is_predicated);
  };
  const auto emit = [=](llvm::Module& module, const std::string& name) {
    GpuEmitter out(module, name, parameters_of(kernel, tiling.is_vector.size(), batch),
                   tiling.threads_per_block);
    work(out);
    out.CreateRetVoid();
  };
  const char* kind = tiling.is_by_rows          ? "rows"
                     : tiling.along.extent == 1 ? "pointwise"
                                                : "columns";
  return {kind,
          {hasher.finish(), emit},
          tiling.blocks(),
          tiling.threads_per_block,
          tiling.groups() * tiling.threads_per_row,
          work};
}

}  // namespace gradatim::cuda
