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
// `on_loaded` sees each parameter before the next is read.
void load_weights(nn::ModuleBase& model, const Weights& weights,
                  const std::function<void(Parameter&)>& on_loaded = {});

// The name in `weights` of each parameter, after the checks of load_weights.
std::vector<std::string> match_weights(const std::vector<nn::Named<Parameter>>& parameters,
                                       const Weights& weights);

// What a model's folder holds beside the weights, by file name: the configuration, the tokenizer
// and the chat template.
using Companions = std::map<std::string, std::string>;

Companions read_companions(const Repository& repository);

// A model's folder before it is written.
struct ModelFiles {
  std::string weights_file;
  std::vector<safetensors::TensorInfo> tensors;
  safetensors::TensorSource source;
  Companions companions;
};

// Tied weights appear once. The model must outlive the result.
ModelFiles model_files(nn::ModuleBase& model, Companions companions);

// Makes the folder, which appears whole or not at all.
void save_folder(const std::filesystem::path& path, const ModelFiles& files);

}  // namespace gradatim::hub
