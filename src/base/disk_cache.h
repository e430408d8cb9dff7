// What the compiler keeps on disk between runs. docs/internals/kernel-cache.md describes the
// format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/hash.h"

namespace gradatim {

// Threads and processes may share a folder. No state of the folder makes a member throw: the worst
// that happens is a miss.
class DiskCache {
 public:
  static constexpr std::uintmax_t kDefaultCapacity = std::uintmax_t{64} << 20;

  // The cache in GRADATIM_CACHE_DIR, or else under the user's cache folder. Null, with a warning,
  // if there is neither.
  static std::unique_ptr<DiskCache> open(const std::string& kind);

  // `kind` says what an entry is: "kernel" or "plan".
  DiskCache(std::string kind, std::filesystem::path folder,
            std::uintmax_t capacity = kDefaultCapacity);

  // What was written under `key`, if its entry is there and whole.
  std::optional<std::string> read(Hash key) const;

  // Makes room by removing the entries used least recently. An entry that is larger than the
  // capacity is not kept. Warns on stderr of the first failure.
  void write(Hash key, std::string_view contents);

  std::filesystem::path entry_path(Hash key) const;

 private:
  std::string header(Hash key, std::string_view contents) const;
  void make_room(std::uintmax_t needed);

  std::string kind_;
  std::filesystem::path folder_;
  std::uintmax_t capacity_;
  std::mutex mutex_;
  // How many more bytes may be written before the folder must be measured again.
  std::uintmax_t room_ = 0;
  bool warned_ = false;
};

}  // namespace gradatim
