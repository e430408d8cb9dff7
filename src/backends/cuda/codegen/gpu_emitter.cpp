#include "backends/cuda/codegen/gpu_emitter.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include <limits>

namespace gradatim::cuda {
namespace {

using llvm::Value;
using Parameter = codegen::Emitter::Parameter;

constexpr unsigned kSharedSpace = 3;
constexpr std::uint32_t kAllLanes = 0xffff'ffff;

std::vector<Parameter> after_status(std::vector<Parameter> parameters) {
  parameters.insert(parameters.begin(), Parameter::pointer);
  return parameters;
}

llvm::Align alignment_of(llvm::Type* type) {
  return llvm::Align(type->getPrimitiveSizeInBits() / 8);
}

}  // namespace

GpuEmitter::GpuEmitter(llvm::Module& module, const std::string& name,
                       std::vector<Parameter> parameters, int threads_per_block)
    : Emitter(module, name, after_status(std::move(parameters))),
      threads_per_block_(threads_per_block) {
  function()->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function()->addFnAttr("nvvm.reqntid", std::to_string(threads_per_block));
  function()->setConvergent();
  function()->setDoesNotThrow();
}

void GpuEmitter::emit_inlined(const Inlined& launch, llvm::function_ref<void()> code) {
  inlined_ = &launch;
  after_inlined_ = llvm::BasicBlock::Create(getContext(), "", function());
  code();
  CreateBr(after_inlined_);
  SetInsertPoint(after_inlined_);
  inlined_ = nullptr;
}

Value* GpuEmitter::special_register(llvm::Intrinsic::ID which) {
  return CreateZExt(CreateIntrinsic(which, {}), getInt64Ty());
}

Value* GpuEmitter::thread_in_block() {
  return special_register(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x);
}

Value* GpuEmitter::block_in_grid() {
  return special_register(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x);
}

Value* GpuEmitter::thread_in_grid() {
  if (inlined_ != nullptr) return inlined_->thread;
  return CreateAdd(times(block_in_grid(), threads_per_block_), thread_in_block());
}

Value* GpuEmitter::place_in_batch() {
  return special_register(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_y);
}

// A GPU takes several times as long to divide 64 bits as 32.
std::pair<Value*, Value*> GpuEmitter::divide(Value* x, std::int64_t divisor, std::int64_t bound) {
  if (divisor >= bound) return {number(0), x};
  llvm::Type* type =
      bound <= std::numeric_limits<std::uint32_t>::max() ? getInt32Ty() : getInt64Ty();
  Value* narrow = CreateTrunc(x, type);
  Value* by = llvm::ConstantInt::get(type, divisor);
  Value* quotient = CreateUDiv(narrow, by);
  Value* remainder = CreateSub(narrow, CreateMul(quotient, by));
  return {CreateZExt(quotient, getInt64Ty()), CreateZExt(remainder, getInt64Ty())};
}

std::vector<Value*> GpuEmitter::offsets(const Loops& loops, Value* index, std::size_t tensors) {
  std::vector<Value*> found(tensors, number(0));
  std::int64_t bound = iterations(loops);
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
    const auto [rest, position] = divide(index, loop->extent, bound);
    for (std::size_t i = 0; i < tensors; ++i) {
      if (loop->strides[i] != 0) found[i] = CreateAdd(found[i], times(position, loop->strides[i]));
    }
    index = rest;
    bound /= loop->extent;
  }
  return found;
}

Value* GpuEmitter::partition_point(Value* begin, Value* end,
                                   llvm::function_ref<Value*(Value*)> holds) {
  llvm::AllocaInst* low = variable(begin);
  llvm::AllocaInst* high = variable(end);
  const auto halve = [&] {
    Value* middle = CreateLShr(CreateAdd(read(low), read(high)), 1);
    Value* is_before = holds(middle);
    CreateStore(CreateSelect(is_before, CreateAdd(middle, number(1)), read(low)), low);
    CreateStore(CreateSelect(is_before, read(high), middle), high);
  };
  while_loop([&] { return CreateICmpULT(read(low), read(high)); }, halve);
  return read(low);
}

void GpuEmitter::return_if(Value* condition) {
  auto* exit = llvm::BasicBlock::Create(getContext(), "", function());
  auto* rest = llvm::BasicBlock::Create(getContext(), "", function());
  CreateCondBr(condition, exit, rest);
  SetInsertPoint(exit);
  if (inlined_ != nullptr) {
    CreateBr(after_inlined_);
  } else {
    CreateRetVoid();
  }
  SetInsertPoint(rest);
}

Value* GpuEmitter::thread_below(std::int64_t count) {
  Value* thread = thread_in_grid();
  if (inlined_ != nullptr ? inlined_->threads <= count : count % threads_per_block_ == 0)
    return thread;
  Value* is_idle = CreateICmpUGE(thread, number(count));
  return_if(is_idle);
  // An idle thread preloads too, so its addresses must be valid. It takes those of the last
  // thread: with those of thread 0, ptxas writes the sequence that runtime/cubin.h has to repair.
  return inlined_ != nullptr ? CreateSelect(is_idle, number(count - 1), thread) : thread;
}

void GpuEmitter::return_if_failed() { return_if(CreateIsNotNull(load(getInt64Ty(), status()))); }

// Both words end up the same in whichever order the threads come.
void GpuEmitter::report_failure(Value* failure, Value* index) {
  constexpr auto kRelaxed = llvm::AtomicOrdering::Monotonic;
  const llvm::Align word(sizeof(std::int64_t));
  when(CreateIsNotNull(failure), [&] {
    Value* before = CreateExtractValue(
        CreateAtomicCmpXchg(status(), number(0), failure, word, kRelaxed, kRelaxed), 0);
    if (index == nullptr) return;
    when(CreateOr(CreateIsNull(before), CreateICmpEQ(before, failure)), [&] {
      Value* address = CreateConstGEP1_64(getInt64Ty(), status(), 1);
      CreateAtomicRMW(llvm::AtomicRMWInst::UMax, address, index, word, kRelaxed);
    });
  });
}

Value* GpuEmitter::load(llvm::Type* type, Value* address) {
  return CreateAlignedLoad(type, address, alignment_of(type));
}

void GpuEmitter::store(Value* value, Value* address) {
  CreateAlignedStore(value, address, alignment_of(value->getType()));
}

Value* GpuEmitter::shuffle(Value* value, int distance) {
  const auto shuffle_word = [&](Value* word) {
    Value* got = CreateIntrinsic(llvm::Intrinsic::nvvm_shfl_sync_bfly_i32,
                                 {getInt32(kAllLanes), CreateZExtOrTrunc(word, getInt32Ty()),
                                  getInt32(distance), getInt32(kWarpSize - 1)});
    return CreateZExtOrTrunc(got, word->getType());
  };
  const unsigned bits = value->getType()->getPrimitiveSizeInBits();
  Value* whole = CreateBitCast(value, getIntNTy(bits));
  Value* got = shuffle_word(whole);
  if (bits > 32) got = CreateOr(got, CreateShl(shuffle_word(CreateLShr(whole, 32)), 32));
  return CreateBitCast(got, value->getType());
}

void GpuEmitter::sync_warp() {
  CreateIntrinsic(llvm::Intrinsic::nvvm_bar_warp_sync, {getInt32(kAllLanes)});
}

void GpuEmitter::sync_block() {
  CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {getInt32(0)});
}

Value* GpuEmitter::shared_array(llvm::Type* element, int count) {
  auto* type = llvm::ArrayType::get(element, count);
  auto* array =
      new llvm::GlobalVariable(*function()->getParent(), type, /*isConstant=*/false,
                               llvm::GlobalValue::InternalLinkage, llvm::PoisonValue::get(type),
                               "shared", nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
  array->setAlignment(alignment_of(element));
  return array;
}

}  // namespace gradatim::cuda
