// The manifest of a step file, as docs/internals/step-format.md specifies it.
#pragma once

#include <gradatim/signature.h>

#include <span>

#include "ir/graph.h"

namespace gradatim::gstep {

// The newest. A file has the lowest version that can hold it, so that older releases open it.
inline constexpr int kVersion = 3;
inline constexpr std::size_t kMaxSignatures = 4096;

struct StoredState {
  TensorSpec spec;
  // The further names of tied state.
  std::vector<std::string> aliases;
  bool frozen = false;
  bool is_random_counter = false;

  bool operator==(const StoredState&) const = default;
};

struct StoredGraph {
  Signature signature;
  // The function had a custom gradient, which the graph does not hold.
  bool no_gradient = false;

  bool operator==(const StoredGraph&) const = default;
};

struct Manifest {
  std::vector<StoredState> state;
  std::vector<StoredGraph> graphs;
  int version = 1;
  // How the step runs unless its loader says otherwise. Either needs version 3.
  DType precision = DType::f32;
  std::int64_t memory_budget = 0;

  bool operator==(const Manifest&) const = default;
};

// Returns a manifest that agrees with itself, or throws an Error that says where it does not.
Manifest parse_manifest(std::string_view text);
std::string print(const Manifest& manifest);

// Version 2 added mark_sharding, and version 3 attention's window and documents.
int least_version(const ir::Graph& graph);
// Sets the defaults, and the version that they need.
void set_defaults(Manifest& manifest, DType precision, std::int64_t memory_budget);

// Throws unless a file can hold this as the name of a tensor or an entry point.
void check_name(std::string_view name);

inline ir::Type type_of(const TensorSpec& spec) { return {spec.dtype, spec.shape}; }
std::vector<ir::Type> types_of(std::span<const TensorSpec> specs);
// "(f32[2,3], i64[2])".
std::string to_string(std::span<const ir::Type> types);

}  // namespace gradatim::gstep
