// The ops of the IR that have one result and no body, in StableHLO.
#pragma once

#include "export/mlir.h"

namespace gradatim::stablehlo {

// The result, of this type. For an index that is out of range it is unspecified.
Value translate_plain(Writer& out, const ir::Op& op, const Values& operands, const ir::Type& type);

// Threefry, as ir/op.h defines `random`.
Value translate_random(Writer& out, const Values& operands, const ir::Type& type);

}  // namespace gradatim::stablehlo
