#include "backends/cuda/codegen/scan_kernel.h"

#include <map>

#include "backends/cuda/codegen/gpu_emitter.h"

namespace gradatim::cuda {
namespace {

using llvm::Value;
using Order = lowering::Repeat::Order;

// These take twice the registers: for this step, and for the next.
constexpr std::int64_t kPrefetchedBytesPerThread = 128;

class ScanEmitter {
 public:
  ScanEmitter(llvm::Module& module, const std::string& name, const ScanKernel& scan)
      : out_(module, name, std::vector(scan.parameters, GpuEmitter::Parameter::pointer),
             scan.threads),
        scan_(scan),
        thread_(out_.thread_in_block()) {}

  void run(std::int64_t blocks) {
    // Otherwise the driver spills registers to make room for more blocks, and a step waits for
    // them.
    out_.function()->addFnAttr("nvvm.minctasm", "1");
    if (scan_.is_predicated) out_.return_if_failed();
    if (scan_.shared_bytes > 0) {
      auto* vector = llvm::FixedVectorType::get(out_.getInt8Ty(), kVectorBytes);
      shared_ = out_.shared_array(vector, static_cast<int>(scan_.shared_bytes / kVectorBytes));
    }
    block_ = out_.block_in_grid();
    blocks_ = blocks;
    emit(scan_.loop);
    out_.CreateRetVoid();
  }

 private:
  // A loop whose rounds run one after another.
  struct Steps {
    // Code that is added before these runs ahead of the loop, and at the start of each round.
    llvm::Instruction* ahead;
    llvm::Instruction* at_start;
    Value* first_round;
    Value* next_round;
    std::map<std::tuple<unsigned, int, llvm::Type*, std::vector<Value*>>, Value*> hoisted;
    std::map<std::tuple<Place, llvm::Type*, Value*>, Value*> loaded;
  };

  // ---- Statements

  void emit(const Barrier& /*barrier*/) {
    scan_.threads > kWarpSize ? out_.sync_block() : out_.sync_warp();
  }

  void emit(const BlockLoop& loop) {
    if (loop.order != Order::parallel) return emit_steps(loop);
    const std::int64_t bound = std::exchange(blocks_, blocks_ / loop.rounds);
    Value* round = nullptr;
    std::tie(round, block_) = out_.divide(block_, blocks_, bound);
    emit_body(loop, round);
  }

  void emit_steps(const BlockLoop& loop) {
    Value* last = out_.number(loop.rounds - 1);
    const auto round_at = [&](Value* done) {
      return loop.order == Order::reverse ? out_.CreateSub(last, done) : done;
    };
    Steps steps{.ahead = end_block(), .first_round = round_at(out_.number(0))};
    Steps* const outer = std::exchange(steps_, &steps);
    out_.loop(out_.number(loop.rounds), 1, [&](Value* done) {
      Value* round = round_at(done);
      steps.next_round = round_at(out_.CreateBinaryIntrinsic(
          llvm::Intrinsic::umin, out_.CreateAdd(done, out_.number(1)), last));
      steps.at_start = end_block();
      emit_body(loop, round);
    });
    steps_ = outer;
  }

  void emit_body(const BlockLoop& loop, Value* round) {
    rounds_.push_back(round);
    for (const BlockLoop::Statement& statement : loop.body)
      std::visit([&](const auto& which) { emit(which); }, statement);
    rounds_.pop_back();
  }

  void emit(const InlinedKernel& call) {
    GpuEmitter::Inlined launch{
        .preloaded = [&](unsigned argument, llvm::Type* type, Value* offset) {
          return preload(call.arguments[argument], type, offset);
        }};
    for (const Place& place : call.arguments) launch.arguments.push_back(address(place, rounds_));
    const auto emit_turn = [&](Value* first, std::int64_t end) {
      launch.thread = out_.CreateAdd(thread_, first);
      launch.threads = end;
      out_.emit_inlined(launch, [&] { call.kernel.work(out_); });
    };
    const std::int64_t end = round_up(call.kernel.busy_threads, scan_.threads);
    if (call.is_unrolled || end == scan_.threads) {
      for (std::int64_t first = 0; first < end; first += scan_.threads)
        emit_turn(out_.number(first), first + scan_.threads);
    } else {
      out_.loop(out_.number(end), scan_.threads, [&](Value* first) { emit_turn(first, end); });
    }
  }

  // Goes on in a new block, and returns the branch to it.
  llvm::Instruction* end_block() {
    auto* next = llvm::BasicBlock::Create(out_.getContext(), "", out_.function());
    llvm::Instruction* branch = out_.CreateBr(next);
    out_.SetInsertPoint(next);
    return branch;
  }

  // ---- Memory

  Value* address(const Place& place, std::span<Value* const> rounds) {
    Value* offset = out_.number(place.offset);
    for (std::size_t i = 0; i < place.steps.size(); ++i) {
      if (place.steps[i] != 0)
        offset = out_.CreateAdd(offset, out_.times(rounds[i], place.steps[i]));
    }
    if (place.base == Place::Base::number) return offset;
    return out_.CreatePtrAdd(place.base == Place::Base::shared     ? shared_
                             : place.base == Place::Base::constant ? out_.status()
                                                                   : out_.argument(place.which + 1),
                             offset);
  }

  // The value of a load that need not be made where it is used, or null.
  Value* preload(const Place& place, llvm::Type* type, Value* offset) {
    const unsigned bits = type->getPrimitiveSizeInBits();
    if (place.base == Place::Base::constant && !type->isVectorTy()) {
      return out_.CreateBitCast(out_.CreateTrunc(out_.number(place.which), out_.getIntNTy(bits)),
                                type);
    }
    if (steps_ == nullptr || !place.is_read_only || place.base != Place::Base::parameter)
      return nullptr;
    const llvm::IRBuilderBase::InsertPointGuard guard(out_);
    out_.SetInsertPoint(steps_->ahead);
    offset = hoist(offset);
    if (offset == nullptr) return nullptr;
    Value*& value = steps_->loaded[{place, type, offset}];
    const bool moves = place.steps.back() != 0;
    std::int64_t& room = moves ? prefetch_room_ : held_room_;
    // A register has at least 32 bits.
    const std::int64_t bytes = std::max(bits, 32U) / 8;
    if (value != nullptr || room < bytes) return value;
    room -= bytes;

    std::vector<Value*> rounds = rounds_;
    const auto load_in = [&](Value* round) {
      rounds.back() = round;
      return out_.load(type, out_.CreatePtrAdd(address(place, rounds), offset));
    };
    value = load_in(steps_->first_round);
    if (!moves) return value;
    llvm::AllocaInst* prefetched = out_.variable(value);
    out_.SetInsertPoint(steps_->at_start);
    value = out_.read(prefetched);
    out_.CreateStore(load_in(steps_->next_round), prefetched);
    return value;
  }

  // Computes ahead of the loop a value that depends only on the thread. Equal expressions give the
  // same result. Null for any other value.
  Value* hoist(Value* value) {
    if (value == thread_ || llvm::isa<llvm::Constant>(value)) return value;
    if (!llvm::isa<llvm::BinaryOperator, llvm::CastInst, llvm::CmpInst, llvm::SelectInst>(value))
      return nullptr;
    auto* instruction = llvm::cast<llvm::Instruction>(value);
    std::vector<Value*> operands;
    for (Value* operand : instruction->operand_values()) {
      if (operands.emplace_back(hoist(operand)) == nullptr) return nullptr;
    }
    const auto* comparison = llvm::dyn_cast<llvm::CmpInst>(value);
    const int predicate = comparison != nullptr ? static_cast<int>(comparison->getPredicate()) : 0;
    Value*& hoisted =
        steps_->hoisted[{instruction->getOpcode(), predicate, value->getType(), operands}];
    if (hoisted != nullptr) return hoisted;
    llvm::Instruction* copy = out_.Insert(instruction->clone());
    for (std::size_t i = 0; i < operands.size(); ++i) copy->setOperand(i, operands[i]);
    return hoisted = copy;
  }

  GpuEmitter out_;
  const ScanKernel& scan_;
  Value* thread_;
  Value* shared_ = nullptr;
  // This block's number among those that share the rounds of the loops so far, and their count.
  Value* block_ = nullptr;
  std::int64_t blocks_ = 1;
  // Of the loops around the code that is being written, and the innermost if it is not parallel.
  std::vector<Value*> rounds_;
  Steps* steps_ = nullptr;
  std::int64_t held_room_ = kHeldBytesPerThread;
  std::int64_t prefetch_room_ = kPrefetchedBytesPerThread;
};

void add_to_key(Hasher& key, const BlockLoop& loop) {
  key.add(loop.rounds);
  key.add(loop.order);
  key.add(loop.body.size());
  for (const BlockLoop::Statement& statement : loop.body) {
    key.add(statement.index());
    if (const auto* inner = std::get_if<BlockLoop>(&statement)) add_to_key(key, *inner);
    const auto* call = std::get_if<InlinedKernel>(&statement);
    if (call == nullptr) continue;
    key.add(call->kernel.source.key);
    key.add(call->is_unrolled);
    for (const auto& [base, which, offset, steps, is_read_only] : call->arguments) {
      key.add(base);
      key.add(std::vector<std::int64_t>{which, offset, is_read_only ? 1 : 0});
      key.add(steps);
    }
  }
}

std::int64_t count_blocks(const BlockLoop& loop) {
  if (loop.order != Order::parallel) return 1;
  const auto* inner = loop.body.empty() ? nullptr : std::get_if<BlockLoop>(&loop.body.front());
  return loop.rounds * (inner != nullptr ? count_blocks(*inner) : 1);
}

}  // namespace

GpuKernel scan_kernel(ScanKernel scan) {
  Hasher key;
  key.add(std::string_view("scan"));
  key.add(std::vector<std::int64_t>{scan.threads, scan.parameters, scan.shared_bytes});
  key.add(scan.is_predicated);
  add_to_key(key, scan.loop);
  const std::int64_t blocks = count_blocks(scan.loop);
  const int threads = scan.threads;
  const auto emit = [blocks, shared = std::make_shared<const ScanKernel>(std::move(scan))](
                        llvm::Module& module, const std::string& name) {
    ScanEmitter(module, name, *shared).run(blocks);
  };
  return {"scan", {key.finish(), emit}, blocks, threads};
}

}  // namespace gradatim::cuda
