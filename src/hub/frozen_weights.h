// Weights that are not trained stay in their files, in the type that they are stored in.
#pragma once

#include <gradatim/module.h>

#include "hub/weights.h"

namespace gradatim::hub {

// Both functions replace each frozen parameter with a new one, and keep the ties between them.

// Gives them the dtype that `map_frozen` is expected to, and computes nothing. A step can then be
// compiled before any weights are downloaded.
void convert_frozen(nn::ModuleBase& model, DType dtype);

// Maps them from the files, which stay mapped while any tensor reads them. A tensor that is not
// aligned in its file is copied. Checks as load_weights does.
void map_frozen(nn::ModuleBase& model, const Weights& weights);

}  // namespace gradatim::hub
