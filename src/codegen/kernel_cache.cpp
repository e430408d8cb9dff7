#include "codegen/kernel_cache.h"

#include "base/disk_cache.h"

namespace gradatim::codegen {

std::string cached_code(Hash key, const std::function<std::string()>& compile) {
  // Never destroyed: a static object's destructor may still compile a kernel.
  static DiskCache* const cache = DiskCache::open("kernel").release();
  if (std::optional<std::string> kept = cache != nullptr ? cache->read(key) : std::nullopt)
    return *std::move(kept);
  std::string code = compile();
  if (cache != nullptr) cache->write(key, code);
  return code;
}

}  // namespace gradatim::codegen
