#pragma once

#include "ir/graph.h"

namespace gradatim::ir {

// Of a parallel op.
inline constexpr std::int64_t kMaxParts = 65536;

// The shape rules: the result types of an op, or an Error that names it and its operand types.
std::vector<Type> infer_types(OpKind kind, std::span<const Type* const> operands,
                              const Attributes& attributes, const Body* body);

}  // namespace gradatim::ir
