// The marks of a graph as annotations for Shardy, which partitions a module for XLA.
#pragma once

#include "export/mlir.h"
#include "ir/marking.h"

namespace gradatim::stablehlo {

// All the meshes that it is given have equally many devices, or just one.
class Shardy {
 public:
  // The result of a mark_sharding op. One for a single device adds nothing.
  Value constrain(Writer& out, const ir::Op& mark, const Value& x);
  // For an argument or a result of @main.
  std::string attribute(const ir::Marking& marking, bool is_state);

  std::int64_t devices() const { return devices_; }
  // The lines that declare the meshes used so far.
  std::string meshes() const;

 private:
  std::string sharding(const ir::Marking& marking, std::string_view priority);

  std::int64_t devices_ = 1;
  // The axes of @mesh0, @mesh1, ...
  std::vector<std::string> meshes_;
};

}  // namespace gradatim::stablehlo
