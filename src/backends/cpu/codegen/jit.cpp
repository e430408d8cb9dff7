#include "backends/cpu/codegen/jit.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "backends/cpu/codegen/linker.h"
#include "base/stopwatch.h"
#include "base/threads.h"
#include "codegen/kernel_cache.h"
#include "codegen/source_hash.h"

namespace gradatim::cpu {
namespace {

// Everything that decides a kernel's machine code.
Hash code_key(const KernelSource& source, const Target& target) {
  Hasher hasher;
  hasher.add(source.key);
  hasher.add(codegen::source_hash());
  hasher.add(target.triple);
  hasher.add(target.cpu);
  hasher.add(target.features);
  return hasher.finish();
}

// The kernels of this process. Compiling takes no lock, so two threads may both compile one
// kernel; the first to finish has its code linked.
class Jit {
 public:
  // Null unless the kernel is in memory.
  void* find(Hash key) {
    const std::scoped_lock lock(mutex_);
    const auto found = addresses_.find(key);
    return found == addresses_.end() ? nullptr : found->second;
  }

  // Brings a kernel into memory, and says whether that took compiling it.
  bool load(const KernelSource& source, const Target& target) {
    const Hash key = code_key(source, target);
    bool compiled = false;
    const std::string object = codegen::cached_code(key, [&] {
      compiled = true;
      return compile_object(source, target);
    });
    const std::scoped_lock lock(mutex_);
    if (!addresses_.contains(key)) {
      addresses_.emplace(key, linker_.link(object, symbol_name(source, target)));
    }
    return compiled;
  }

 private:
  std::mutex mutex_;
  Linker linker_;
  std::map<Hash, void*> addresses_;
};

Jit& process_jit() {
  // Never destroyed: a static object's destructor may still run a kernel.
  static Jit& jit = *new Jit;
  return jit;
}

// Returns how many had to be compiled.
int load_in_parallel(const std::vector<const KernelSource*>& sources, int threads,
                     const Target& target) {
  std::atomic<int> compiled = 0;
  for_each_in_parallel(static_cast<int>(sources.size()), threads, [&](int i) {
    if (process_jit().load(*sources[i], target)) ++compiled;
  });
  return compiled;
}

}  // namespace

std::string symbol_name(const KernelSource& source, const Target& target) {
  return "kernel_" + code_key(source, target).hex();
}

LoadedKernels load_kernels(std::span<const KernelSource> sources, int threads,
                           const Target& target) {
  const Stage stage("kernels");
  Jit& jit = process_jit();
  std::map<Hash, Hash> code_keys;
  std::vector<const KernelSource*> missing;
  for (const KernelSource& source : sources) {
    if (code_keys.contains(source.key)) continue;
    const Hash key = code_keys[source.key] = code_key(source, target);
    if (jit.find(key) == nullptr) missing.push_back(&source);
  }

  LoadedKernels loaded{.distinct = static_cast<int>(code_keys.size()),
                       .compiled = load_in_parallel(missing, threads, target)};
  for (const KernelSource& source : sources) {
    loaded.addresses.push_back(jit.find(code_keys.at(source.key)));
  }
  return loaded;
}

}  // namespace gradatim::cpu
