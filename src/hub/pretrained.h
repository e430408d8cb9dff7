// Models to and from the folders that transformers reads and writes.
#pragma once

#include <gradatim/module.h>

#include <filesystem>
#include <map>

#include "hub/repository.h"
#include "hub/weights.h"

namespace gradatim::hub {

// Replaces every parameter, converting to its dtype. Names and shapes are checked first: a tensor
// that is missing, left over or of another shape is an Error, and changes nothing.
void load_weights(nn::ModuleBase& model, const Weights& weights);

// The name in `weights` of each parameter, after the checks of load_weights.
std::vector<std::string> match_weights(const std::vector<nn::Named<Parameter>>& parameters,
                                       const Weights& weights);

// What a model's folder holds beside the weights, by file name: the configuration, the tokenizer
// and the chat template.
using Companions = std::map<std::string, std::string>;

Companions read_companions(const Repository& repository);

// Makes `folder`, which appears whole or not at all. Tied weights are written once.
void save_model(nn::ModuleBase& model, const Companions& companions,
                const std::filesystem::path& folder);

// The same for any tensors, which go to `weights_file`.
void save_folder(const std::filesystem::path& folder, const std::string& weights_file,
                 const std::vector<safetensors::TensorInfo>& tensors,
                 const safetensors::TensorSource& source, const Companions& companions);

}  // namespace gradatim::hub
