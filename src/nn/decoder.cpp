#include "nn/decoder.h"

#include "nn/widen.h"

namespace gradatim::nn {

Tensor positions_of(const Tensor& tokens, const TokenLayout& layout) {
  return layout.positions.defined() ? layout.positions : arange(tokens.size(1));
}

Tensor look_up(const Embedding& table, const Tensor& indices) {
  const Tensor rows = table(indices);
  return table.weight.frozen() ? widen(rows) : rows;
}

}  // namespace gradatim::nn
