// Object files kept on disk between runs. docs/kernel-cache.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/hash.h"

namespace gradatim::codegen {

// Threads and processes may share a folder. No state of the folder makes a member throw: the worst
// that happens is a miss.
class KernelCache {
 public:
  static constexpr std::uintmax_t kDefaultCapacity = std::uintmax_t{64} << 20;

  explicit KernelCache(std::filesystem::path folder, std::uintmax_t capacity = kDefaultCapacity);

  // What was written under `key`, if its entry is there and whole.
  std::optional<std::string> read(Hash key) const;

  // Makes room by removing the entries used least recently. Warns on stderr of the first failure.
  void write(Hash key, std::string_view object);

  std::filesystem::path entry_path(Hash key) const;

 private:
  void make_room();

  std::filesystem::path folder_;
  std::uintmax_t capacity_;
  std::mutex mutex_;
  // How many more bytes may be written before the folder must be measured again.
  std::uintmax_t room_ = 0;
  bool warned_ = false;
};

// The cache in GRADATIM_CACHE_DIR, or else under the user's cache folder. Null, with a warning, if
// there is neither.
std::unique_ptr<KernelCache> open_kernel_cache();

// The code under `key` in that cache, or else what `compile` gives, which is then kept there.
std::string cached_code(Hash key, const std::function<std::string()>& compile);

}  // namespace gradatim::codegen
