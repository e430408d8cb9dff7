// What an exported step takes, returns and keeps.
#pragma once

#include <gradatim/base.h>

namespace gradatim {

// Optimizer state and the random counter are buffers. A constant is a tensor that the function made
// or captured.
enum class TensorKind : std::uint8_t { parameter, buffer, constant, user_input, result };

std::string_view to_string(TensorKind kind);

struct TensorSpec {
  std::string name;
  TensorKind kind = TensorKind::user_input;
  DType dtype = DType::f32;
  Shape shape;

  bool operator==(const TensorSpec&) const = default;
};

// One graph of an entry point, which has one for each set of argument shapes.
struct Signature {
  std::string entry;
  // What a caller passes and gets back. State is among neither.
  std::vector<TensorSpec> arguments;
  std::vector<TensorSpec> results;
  // All that the graph uses, in its own order: arguments, state and constants.
  std::vector<TensorSpec> inputs;
  // The names of the state that it assigns to, in that same order.
  std::vector<std::string> writes;

  bool operator==(const Signature&) const = default;
};

}  // namespace gradatim
