#include "compiler/load.h"

#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/Memory.h>
#include <llvm/Support/MemoryBuffer.h>

#include "compiler/host_symbols.h"
#include "device/failure.h"

namespace gradatim::simulated_gpu {
namespace {

// All sections of an object share one mapping with every permission. The system merges such
// mappings; with one for each permission, a fuzzer's kernels would exceed its limit on them.
class Sections final : public llvm::RuntimeDyld::MemoryManager {
 public:
  bool needsToReserveAllocationSpace() override { return true; }

  void reserveAllocationSpace(std::uintptr_t code, llvm::Align code_alignment,
                              std::uintptr_t constants, llvm::Align constant_alignment,
                              std::uintptr_t data, llvm::Align data_alignment) override {
    const std::size_t padding =
        code_alignment.value() + constant_alignment.value() + data_alignment.value();
    std::error_code error;
    block_ = llvm::sys::OwningMemoryBlock(llvm::sys::Memory::allocateMappedMemory(
        code + constants + data + padding, nullptr, llvm::sys::Memory::MF_RWE_MASK, error));
    next_ = block_.base();
    space_ = block_.allocatedSize();
  }

  std::uint8_t* allocateCodeSection(std::uintptr_t size, unsigned alignment, unsigned,
                                    llvm::StringRef) override {
    return allocate(size, alignment);
  }

  std::uint8_t* allocateDataSection(std::uintptr_t size, unsigned alignment, unsigned,
                                    llvm::StringRef, bool) override {
    return allocate(size, alignment);
  }

  // No exception passes through a kernel.
  void registerEHFrames(std::uint8_t*, std::uint64_t, std::size_t) override {}
  void deregisterEHFrames() override {}

  bool finalizeMemory(std::string*) override {
    llvm::sys::Memory::InvalidateInstructionCache(block_.base(), block_.allocatedSize());
    return false;
  }

 private:
  // RuntimeDyld reports a null.
  std::uint8_t* allocate(std::size_t size, std::size_t alignment) {
    auto* section = static_cast<std::uint8_t*>(std::align(alignment, size, next_, space_));
    if (section == nullptr) return nullptr;
    next_ = section + size;
    space_ -= size;
    return section;
  }

  llvm::sys::OwningMemoryBlock block_;
  void* next_ = nullptr;
  std::size_t space_ = 0;
};

class HostSymbolResolver final : public llvm::LegacyJITSymbolResolver {
 public:
  llvm::JITSymbol findSymbolInLogicalDylib(const std::string&) override { return nullptr; }

  llvm::JITSymbol findSymbol(const std::string& name) override {
    const std::uintptr_t address = host_symbol(name);
    if (address != 0) return {address, llvm::JITSymbolFlags::Exported};
    return llvm::createStringError("the function " + name + " is not simulated");
  }
};

}  // namespace

std::shared_ptr<const KernelDescriptor> load_kernel(std::string_view object) {
  // The reader needs aligned bytes.
  const auto buffer = llvm::MemoryBuffer::getMemBufferCopy(object);
  auto file = llvm::object::ObjectFile::createObjectFile(*buffer);
  if (!file) refuse(CUDA_ERROR_INVALID_IMAGE, "{}", llvm::toString(file.takeError()));

  const auto sections = std::make_shared<Sections>();
  HostSymbolResolver resolver;
  llvm::RuntimeDyld linker(*sections, resolver);
  linker.loadObject(**file);
  if (!linker.hasError()) linker.finalizeWithMemoryManagerLocking();
  require(!linker.hasError(), CUDA_ERROR_INVALID_PTX, "{}", linker.getErrorString().trim().str());
  return {sections,
          static_cast<const KernelDescriptor*>(linker.getSymbolLocalAddress(kDescriptorSymbol))};
}

}  // namespace gradatim::simulated_gpu
