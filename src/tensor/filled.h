#pragma once

#include <functional>

#include "tensor/node.h"

namespace gradatim::detail {

// `read` fills the tensor's own memory: a budget has no room for a second copy.
inline Tensor filled(ir::Type type, const std::function<void(std::span<std::byte>)>& read) {
  const auto data = std::make_shared<Storage>(type.bytes());
  read({data->data(), data->size()});
  return make_leaf(std::move(type), data);
}

}  // namespace gradatim::detail
