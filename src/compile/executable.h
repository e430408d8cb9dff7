// A compiled graph, and the cache that finds it again.
#pragma once

#include <gradatim/compile.h>

#include <map>

#include "codegen/generate.h"
#include "tensor/node.h"

namespace gradatim::detail {

class Executable {
 public:
  Executable(ir::Graph recorded, int threads);

  // All but the count of compilations, which is the step's.
  const Report& report() const { return report_; }
  std::string ir(std::string_view stage) const;

  std::size_t workspace_bytes() const { return generated_.program.workspace_bytes(); }
  std::vector<StoragePtr> allocate_outputs() const;
  void run(const std::vector<StoragePtr>& inputs, const std::vector<StoragePtr>& outputs,
           const Storage& workspace) const;

 private:
  ir::Graph recorded_;
  Report report_;
  codegen::Generated generated_;
};

using ExecutablePtr = std::shared_ptr<const Executable>;

// When it is full, it drops the program that was used longest ago. The caller locks.
class ExecutableCache {
 public:
  explicit ExecutableCache(std::size_t capacity) : capacity_(capacity) {}

  // Null on a miss.
  ExecutablePtr find(const Hash& key);
  void add(const Hash& key, ExecutablePtr executable);

 private:
  struct Entry {
    ExecutablePtr executable;
    std::uint64_t last_use = 0;
  };

  std::size_t capacity_;
  std::uint64_t clock_ = 0;
  std::map<Hash, Entry> entries_;
};

}  // namespace gradatim::detail
