// Weights that are not trained keep the type that they are stored in.
#pragma once

#include <gradatim/module.h>

#include "hub/weights.h"

namespace gradatim::hub {

// The first two replace frozen parameters with new ones, keep the ties between them, and compute
// nothing. A step that uses the model must then be built again.

// Gives them the dtype that the files are expected to have. A step can then be compiled before any
// weights are downloaded.
void convert_frozen(nn::ModuleBase& model, DType dtype);

// Gives them the dtypes that the files do have, and says whether that replaced any. Checks as
// load_weights does.
bool convert_frozen(nn::ModuleBase& model, const Weights& weights);

// Converts them so, and reads them. They are not mapped, since whoever wrote to a file would then
// change the model, or crash the process. `on_loaded` sees each before the next is read.
void load_frozen_weights(nn::ModuleBase& model, const Weights& weights,
                         const std::function<void(Parameter&)>& on_loaded = {});

}  // namespace gradatim::hub
