#include "backends/cuda/runtime/modules.h"

#include <array>
#include <memory>

#include "backends/cuda/runtime/cubin.h"
#include "backends/cuda/runtime/memory.h"
#include "backends/cuda/runtime/per_device.h"
#include "base/error.h"
#include "codegen/kernel_cache.h"
#include "codegen/source_hash.h"

namespace gradatim::cuda {
namespace {

struct Functions {
  std::mutex mutex;
  std::map<Hash, CUfunction> by_key;
};

// Everything that decides a cubin.
Hash cubin_key(const Context& context, Hash key) {
  Hasher hasher;
  hasher.add(key);
  hasher.add(codegen::source_hash());
  hasher.add(std::string_view(context.name()));
  hasher.add(context.capability());
  hasher.add(driver().version);
  return hasher.finish();
}

// The linker, unlike cuModuleLoadData, hands the cubin over, and takes no lock while it compiles.
std::string compile_ptx(std::string ptx, const std::string& name) {
  const Driver& cuda = driver();
  std::array<char, 4096> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{log.data(), to_pointer(log.size() - 1)};
  CUlinkState state = nullptr;
  succeed(cuda.cuLinkCreate(options.size(), options.data(), values.data(), &state), "compiling");
  const std::unique_ptr<CUlinkState_st, decltype(cuda.cuLinkDestroy)> owner(state,
                                                                            cuda.cuLinkDestroy);

  void* cubin = nullptr;
  std::size_t size = 0;
  CUresult result = cuda.cuLinkAddData(state, CU_JIT_INPUT_PTX, ptx.data(), ptx.size() + 1,
                                       name.c_str(), 0, nullptr, nullptr);
  if (result == CUDA_SUCCESS) result = cuda.cuLinkComplete(state, &cubin, &size);
  succeed(result, fmt::format("compiling {}: {}", name, log.data()));
  return {static_cast<const char*>(cubin), size};
}

}  // namespace

LoadedFunction load_function(Context& context, Hash key, const std::string& name,
                             const std::function<std::string()>& make_ptx) {
  auto& functions = per_device<Functions>(context.device(), [] { return new Functions; });
  std::unique_lock lock(functions.mutex);
  if (const auto found = functions.by_key.find(key); found != functions.by_key.end())
    return {found->second, false};
  lock.unlock();

  const Context::Current current(context);
  bool was_compiled = false;
  std::string cubin = codegen::cached_code(cubin_key(context, key), [&] {
    was_compiled = true;
    return compile_ptx(make_ptx(), name);
  });
  stall_after_zeroing(cubin, context.capability());

  lock.lock();
  // Another thread may have loaded it meanwhile.
  if (!functions.by_key.contains(key)) {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    succeed(driver().cuModuleLoadData(&module, cubin.data()), "loading " + name);
    succeed(driver().cuModuleGetFunction(&function, module, name.c_str()), "loading " + name);
    functions.by_key.emplace(key, function);
  }
  return {functions.by_key.at(key), was_compiled};
}

}  // namespace gradatim::cuda
