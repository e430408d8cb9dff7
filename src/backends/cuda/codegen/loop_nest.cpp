// The kernel of a loop nest, in any of the three tilings.
//
// A row takes one pass for each reduction that must wait for another, and the last pass makes the
// stores. A thread that is past the end of the rows, or of its row, works on the last element and
// drops the result, since all the lanes of a warp must reach a shuffle.
#include <llvm/Analysis/VectorUtils.h>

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

void add_parameters(std::vector<Parameter>& all, const Kernel& kernel, const Tiling& tiling) {
  const std::size_t first = all.size();
  all.resize(first + tiling.is_vector.size(), Parameter::pointer);
  for (const Node& node : kernel.nodes()) {
    if (node.role == Kernel::Role::counter) all[first + node.tensor] = Parameter::integer;
  }
}

// Those of the nest that this block works on, of a batch whose nests have `count` each.
std::vector<Value*> choose_arguments(GpuEmitter& out, std::size_t count, int batch) {
  std::vector<llvm::AllocaInst*> chosen;
  for (std::size_t i = 0; i < count; ++i) chosen.push_back(out.variable(out.parameter(i)));
  if (batch > 1) {
    // One jump, where a test for each place would cost more than a thread's own work.
    auto* done = llvm::BasicBlock::Create(out.getContext(), "", out.function());
    llvm::SwitchInst* places = out.CreateSwitch(out.place_in_batch(), done);
    for (int place = 1; place < batch; ++place) {
      out.SetInsertPoint(llvm::BasicBlock::Create(out.getContext(), "", out.function(), done));
      places->addCase(out.getInt64(place), out.GetInsertBlock());
      for (std::size_t i = 0; i < count; ++i)
        out.CreateStore(out.parameter(place * count + i), chosen[i]);
      out.CreateBr(done);
    }
    out.SetInsertPoint(done);
  }
  std::vector<Value*> arguments;
  for (llvm::AllocaInst* argument : chosen) arguments.push_back(out.read(argument));
  return arguments;
}

// Threads that share rows come in whole warps.
std::int64_t threads_of(const Tiling& tiling) {
  const std::int64_t threads = tiling.groups() * tiling.threads_per_row;
  return tiling.threads_per_row == 1 ? threads : round_up(threads, kWarpSize);
}

class NestEmitter {
 public:
  NestEmitter(GpuEmitter& out, const Kernel& kernel, const Tiling& tiling,
              std::vector<Value*> arguments)
      : out_(out),
        kernel_(kernel),
        nodes_(kernel.nodes()),
        tiling_(tiling),
        vector_strides_((tiling.is_by_rows ? tiling.along : tiling.rows.back()).strides),
        starts_(std::move(arguments)) {}

  // For a thread below `threads_of(tiling)`.
  void run(Value* thread) {
    find_row(thread);
    tiling_.summed.extent > 1 ? emit_summed_rows() : emit_row();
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

  void find_row(Value* thread) {
    const std::int64_t sharers = tiling_.threads_per_row;
    const std::int64_t threads = tiling_.groups() * sharers;
    auto [group, place] = out_.divide(thread, sharers, round_up(threads, kWarpSize));
    place_in_row_ = place;
    if (threads_of(tiling_) > threads)
      std::tie(group, row_.is_inside) = clamped(group, tiling_.groups());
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

  std::vector<Piece> unrolled_pieces() {
    std::vector<Piece> pieces;
    for (std::int64_t step = 0; tiling_.is_unrolled && step < tiling_.steps(); ++step)
      pieces.push_back(piece_at(out_.number(step), step + 1 == tiling_.steps()));
    return pieces;
  }

  // ---- Passes

  void emit_row() {
    row_.values.assign(nodes_.size(), nullptr);
    // Before anything is stored, since a result may take the place of an operand.
    bool loads_row = false;
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      if (nodes_[id].role != Kernel::Role::load || !nodes_[id].per_row) continue;
      value_of(id, row_);
      loads_row = true;
    }
    unrolled_ = unrolled_pieces();
    for (int pass = 0; pass <= kernel_.last_pass(); ++pass) emit_pass(pass);
    store_row(loads_row);
  }

  // Each thread keeps the sums of its own columns in registers, from row to row.
  void emit_summed_rows() {
    struct Sum {
      Kernel::Store store;
      std::int64_t step;
      llvm::AllocaInst* total;
    };
    std::vector<Sum> sums;
    for (const Kernel::Store& store : kernel_.stores()) {
      if (!store.sums_rows) continue;
      Value* zero =
          llvm::Constant::getNullValue(codegen::memory_type(out_, nodes_[store.node].dtype));
      for (std::int64_t step = 0; step < tiling_.steps(); ++step)
        sums.push_back({store, step, out_.variable(codegen::widened(out_, zero, tiling_.lanes))});
    }

    const std::vector<Value*> first_offsets = row_offsets_;
    out_.loop(out_.number(tiling_.summed.extent), 1, [&](Value* turn) {
      for (std::size_t i = 0; i < starts_.size(); ++i)
        row_offsets_[i] =
            out_.CreateAdd(first_offsets[i], out_.times(turn, tiling_.summed.strides[i]));
      emit_row();
      for (const auto& [store, step, total] : sums) {
        Value* term = codegen::widened(out_, unrolled_[step].values[store.node], tiling_.lanes);
        out_.CreateStore(out_.CreateFAdd(out_.read(total), term), total);
      }
      // The next row's reductions use the same shared memory.
      if (tiling_.threads_per_row > kWarpSize) out_.sync_block();
    });

    row_offsets_ = first_offsets;
    std::vector<Piece> pieces = unrolled_pieces();
    for (const Sum& sum : sums) {
      Piece& piece = pieces[sum.step];
      piece.values[sum.store.node] = out_.read(sum.total);
      when_inside(piece, [&] { emit_store(sum.store, piece); });
    }
  }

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
          for (const Kernel::Store& store : stores) {
            if (!store.sums_rows) emit_store(store, piece);
          }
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

  // A vector of a wide dtype takes several accesses.
  int lanes_per_access(DType dtype) const {
    return std::min(tiling_.lanes, static_cast<int>(kVectorBytes / size_of(dtype)));
  }

  Value* emit_load(const Node& node, const Piece& piece) {
    llvm::Type* element = codegen::memory_type(out_, node.dtype);
    if (!tiling_.is_vector[node.tensor] || width_of(piece) == 1) {
      return codegen::from_memory(out_, node.dtype,
                                  by_lanes(node.tensor, piece, [&](Value* offset) {
                                    return load_at(node.tensor, element, offset);
                                  }));
    }
    const int lanes = lanes_per_access(node.dtype);
    std::vector<Value*> parts;
    for (int lane = 0; lane < tiling_.lanes; lane += lanes) {
      parts.push_back(load_at(node.tensor, llvm::FixedVectorType::get(element, lanes),
                              offset_of(node.tensor, piece, lane)));
    }
    return codegen::from_memory(
        out_, node.dtype, parts.size() == 1 ? parts[0] : llvm::concatenateVectors(out_, parts));
  }

  void emit_store(const Kernel::Store& store, const Piece& piece) {
    const int width = width_of(piece);
    Value* value = codegen::to_memory(out_, nodes_[store.node].dtype,
                                      codegen::widened(out_, piece.values[store.node], width));
    const auto address = [&](int lane) {
      return out_.CreatePtrAdd(starts_[store.tensor], offset_of(store.tensor, piece, lane));
    };
    if (width == 1) return out_.store(value, address(0));
    const int lanes =
        tiling_.is_vector[store.tensor] ? lanes_per_access(nodes_[store.node].dtype) : 1;
    for (int lane = 0; lane < width; lane += lanes) {
      out_.store(lanes == 1
                     ? out_.CreateExtractElement(value, lane)
                     : out_.CreateShuffleVector(value, llvm::createSequentialMask(lane, lanes, 0)),
                 address(lane));
    }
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
    NestEmitter nest(out, kernel, tiling, choose_arguments(out, tiling.is_vector.size(), batch));
    if (is_predicated) out.return_if_failed();
    nest.run(out.thread_below(threads_of(tiling)));
  };
  const auto emit = [=](llvm::Module& module, const std::string& name) {
    std::vector<Parameter> parameters;
    for (int place = 0; place < batch; ++place) add_parameters(parameters, kernel, tiling);
    GpuEmitter out(module, name, std::move(parameters), tiling.threads_per_block);
    work(out);
    out.CreateRetVoid();
  };
  const char* kind = tiling.is_by_rows          ? "rows"
                     : tiling.along.extent == 1 ? "pointwise"
                                                : "columns";
  return {
      kind, {hasher.finish(), emit}, tiling.blocks(), tiling.threads_per_block, threads_of(tiling),
      work};
}

GpuKernel pointwise_nests_kernel(const std::vector<TiledKernel>& nests, bool is_predicated) {
  Hasher hasher;
  hasher.add(nests.size());
  hasher.add(is_predicated);
  int block = 0;
  for (const auto& [kernel, tiling] : nests) {
    hasher.add(kernel.hash());
    tiling.hash_into(hasher);
    block = std::max(block, tiling.threads_per_block);
  }
  const auto emit = [=](llvm::Module& module, const std::string& name) {
    std::vector<Parameter> parameters;
    for (const auto& [kernel, tiling] : nests) add_parameters(parameters, kernel, tiling);
    GpuEmitter out(module, name, std::move(parameters), block);
    if (is_predicated) out.return_if_failed();
    unsigned next_parameter = 0;
    std::int64_t first_thread = 0;
    for (const TiledKernel& nest : nests) {
      std::vector<Value*> arguments(nest.tiling.is_vector.size());
      for (Value*& argument : arguments) argument = out.parameter(next_parameter++);
      Value* thread = out.CreateSub(out.thread_in_grid(), out.number(first_thread));
      out.when(out.CreateICmpULT(thread, out.number(threads_of(nest.tiling))),
               [&] { NestEmitter(out, nest.kernel, nest.tiling, arguments).run(thread); });
      first_thread += round_up(threads_of(nest.tiling), block);
    }
    out.CreateRetVoid();
  };
  std::int64_t blocks = 0;
  for (const TiledKernel& nest : nests) blocks += ceil_div(threads_of(nest.tiling), block);
  return {"pointwise", {hasher.finish(), emit}, blocks, block};
}

}  // namespace gradatim::cuda
