// The adapters that a run trains.
#pragma once

#include "hub/model_source.h"
#include "trainer/config/settings.h"

namespace gradatim::trainer {

// Gives the model the adapters that the source has or that the settings ask for, and its other
// weights the type that they are stored in, or NF4. Returns nothing if all are to be trained.
std::optional<nn::LoraOptions> add_adapters(nn::ModuleBase& model, const Settings& settings,
                                            const hub::ModelSource& source, DType stored_dtype);

// The same for a model that has no adapters, and is only to be evaluated.
void freeze_model(nn::ModuleBase& model, const Settings& settings, const hub::ModelSource& source,
                  DType stored_dtype);

// The host memory that saving a merged model takes, with the weights split into so many `parts`.
std::int64_t merging_bytes(nn::ModuleBase& model, int parts);

// One line for the user.
std::string describe_adapters(nn::ModuleBase& model, const nn::LoraOptions& options);

}  // namespace gradatim::trainer
