#pragma once

#include "ir/graph.h"

namespace gradatim::ir {

// The first way in which `after` differs from `before`, and where, as a phrase for people. Both
// may be bodies of the call at `site`.
std::string first_difference(const Graph& before, const Graph& after, const Origin& site = {});

// "the f32[2] that mul reads at main.cpp:12", for the input at `position`.
std::string describe_input(const Graph& graph, std::size_t position);

}  // namespace gradatim::ir
