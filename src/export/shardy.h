// The marks of a graph as annotations for Shardy, which partitions a module for XLA.
#pragma once

#include <map>

#include "export/mlir.h"
#include "ir/marking.h"

namespace gradatim::stablehlo {

// For a graph with no marks, or only those for one device, it adds nothing.
class Shardy {
 public:
  // The result of a mark_sharding op. All the meshes of a module have equally many devices.
  Value constrain(Writer& out, const ir::Op& mark, const Value& x);
  // Has a state's new value split as the old one is, so that it can take that one's memory.
  void tie(Writer& out, const Value& before, const Value& after);

  // The attribute for an argument that was marked itself.
  std::optional<std::string> mark_on(const Value& argument) const;
  // What follows the module's name: its attributes, its opening brace and its meshes.
  std::string module_head() const;

 private:
  std::int64_t devices_ = 1;
  // The axes of @mesh0, @mesh1, ...
  std::vector<std::string> meshes_;
  // The first sharding that each value was given, by the value's name.
  std::map<std::string, std::string> marks_;
  int groups_ = 0;
};

}  // namespace gradatim::stablehlo
