// The attributes of a mark_sharding op, such as mesh="data:2,fsdp:2,tensor:4" and
// spec="data+fsdp,_,tensor".
#pragma once

#include "ir/attributes.h"

namespace gradatim::ir {

struct Marking {
  struct Axis {
    std::string name;
    std::int64_t size;
  };

  std::vector<Axis> mesh;
  // For each dimension of the tensor, the names of the axes that it is split over.
  std::vector<std::vector<std::string>> spec;

  static Marking of(const Attributes& attributes);
  Attributes attributes() const;
  // Throws an Error that names the axis and the shape. The members below need it to have passed.
  void check(const Shape& shape) const;

  std::int64_t devices() const;
  // The number of pieces that a dimension is cut into.
  std::int64_t ways(std::size_t dimension) const;
};

}  // namespace gradatim::ir
