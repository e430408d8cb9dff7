#pragma once

#include <algorithm>
#include <map>

#include "base/hash.h"

namespace gradatim {

// A cache of shared pointers. When it is full, it drops the one used longest ago. The caller locks.
template <class Pointer>
class Lru {
 public:
  explicit Lru(std::size_t capacity) : capacity_(capacity) {}

  // Null on a miss.
  Pointer find(const Hash& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.last_use = ++clock_;
    return found->second.pointer;
  }

  void add(const Hash& key, Pointer pointer) {
    entries_[key] = {std::move(pointer), ++clock_};
    if (entries_.size() <= capacity_) return;
    entries_.erase(
        std::ranges::min_element(entries_, {}, [](const auto& e) { return e.second.last_use; }));
  }

 private:
  struct Entry {
    Pointer pointer;
    std::uint64_t last_use = 0;
  };

  std::size_t capacity_;
  std::uint64_t clock_ = 0;
  std::map<Hash, Entry> entries_;
};

}  // namespace gradatim
