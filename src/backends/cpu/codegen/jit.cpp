#include "backends/cpu/codegen/jit.h"

#include <algorithm>
#include <exception>
#include <map>
#include <mutex>

#include "backends/cpu/codegen/linker.h"
#include "codegen/kernel_cache.h"
#include "codegen/source_hash.h"

namespace gradatim::codegen {
namespace {

// Everything that decides a kernel's machine code.
Hash code_key(const KernelSource& source, const Target& target) {
  Hasher hasher;
  hasher.add(source.key);
  hasher.add(source_hash());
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
    std::optional<std::string> object = disk_ ? disk_->read(key) : std::nullopt;
    const bool compiled = !object;
    if (!object) {
      object = compile_object(source, target);
      if (disk_) disk_->write(key, *object);
    }
    const std::scoped_lock lock(mutex_);
    if (!addresses_.contains(key)) {
      addresses_.emplace(key, linker_.link(*object, symbol_name(source, target)));
    }
    return compiled;
  }

 private:
  std::unique_ptr<KernelCache> disk_ = open_kernel_cache();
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
  const int count = static_cast<int>(sources.size());
  // An exception may not leave a parallel region.
  std::vector<std::exception_ptr> errors(sources.size());
  int compiled = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : compiled) \
    num_threads(std::max(1, std::min(threads, count)))
  for (int i = 0; i < count; ++i) {
    try {
      if (process_jit().load(*sources[i], target)) ++compiled;
    } catch (...) {
      errors[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return compiled;
}

}  // namespace

std::string symbol_name(const KernelSource& source, const Target& target) {
  return "kernel_" + code_key(source, target).hex();
}

LoadedKernels load_kernels(std::span<const KernelSource> sources, int threads,
                           const Target& target) {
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

}  // namespace gradatim::codegen
