#include "backends/cpu/codegen/linker.h"

#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>

#include <cmath>
#include <cstring>

#include "base/error.h"

namespace gradatim::cpu {
namespace {

namespace orc = llvm::orc;

template <class Function>
orc::ExecutorAddr address(Function* function) {
  return orc::ExecutorAddr::fromPtr(function);
}

// What the emitters call by name, and what LLVM calls where a processor lacks an instruction.
// A list works however the host was linked, which a search of the process would not.
std::vector<std::pair<const char*, orc::ExecutorAddr>> c_functions() {
  using Unary = double(double);
  using Binary = double(double, double);
  // Kernels run in the default rounding mode, where rint takes halves to even.
  return {{"memcpy", address(::memcpy)},
          {"memmove", address(::memmove)},
          {"memset", address(::memset)},
          {"floorf", address(::floorf)},
          {"floor", address<Unary>(::floor)},
          {"ceilf", address(::ceilf)},
          {"ceil", address<Unary>(::ceil)},
          {"truncf", address(::truncf)},
          {"trunc", address<Unary>(::trunc)},
          {"roundevenf", address(::rintf)},
          {"roundeven", address<Unary>(::rint)},
          {"fmodf", address(::fmodf)},
          {"fmod", address<Binary>(::fmod)},
          {"fmaf", address(::fmaf)},
          {"fma", address<double(double, double, double)>(::fma)},
          {"sin", address<Unary>(::sin)},
          {"cos", address<Unary>(::cos)},
          {"erf", address<Unary>(::erf)},
          {"pow", address<Binary>(::pow)}};
}

std::unique_ptr<orc::ExecutorProcessControl> this_process() {
  auto process = orc::SelfExecutorProcessControl::Create();
  if (!process) fail("cannot start the JIT: {}", llvm::toString(process.takeError()));
  return std::move(*process);
}

}  // namespace

struct Linker::Session {
  orc::ExecutionSession execution{this_process()};
  orc::ObjectLinkingLayer layer{execution};
  orc::JITDylib& library = execution.createBareJITDylib("kernels");
  // Why the latest link failed; the error that a lookup returns says only that it did.
  std::string cause;

  orc::SymbolStringPtr symbol(const std::string& name) {
    return execution.intern(execution.getTargetTriple().isOSBinFormatMachO() ? "_" + name : name);
  }
};

Linker::Linker() : session_(std::make_unique<Session>()) {
  session_->execution.setErrorReporter(
      [this](llvm::Error error) { session_->cause = llvm::toString(std::move(error)); });
  orc::SymbolMap symbols;
  for (const auto& [name, function] : c_functions()) {
    symbols[session_->symbol(name)] = {function, llvm::JITSymbolFlags::Exported};
  }
  llvm::cantFail(session_->library.define(orc::absoluteSymbols(std::move(symbols))));
}

Linker::~Linker() { llvm::consumeError(session_->execution.endSession()); }

void* Linker::link(const std::string& object, const std::string& name) {
  const orc::ResourceTrackerSP tracker = session_->library.createResourceTracker();
  llvm::Error error = session_->layer.add(tracker, llvm::MemoryBuffer::getMemBufferCopy(object));
  if (!error) {
    auto found = session_->execution.lookup({&session_->library}, session_->symbol(name));
    if (found) return found->getAddress().toPtr<void*>();
    error = found.takeError();
  }
  const std::string summary = llvm::toString(llvm::joinErrors(std::move(error), tracker->remove()));
  const std::string cause = std::exchange(session_->cause, {});
  fail("cannot load {} into this process: {}", name, cause.empty() ? summary : cause);
}

}  // namespace gradatim::cpu
