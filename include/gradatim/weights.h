// Weights in safetensors files, which PyTorch and transformers read and write too.
//
//   save_weights(model, "model.safetensors");
//   load_weights(other, "model.safetensors");
#pragma once

#include <gradatim/module.h>

#include <filesystem>

namespace gradatim {

// Text that a file keeps beside its tensors.
using SafetensorsMetadata = std::map<std::string, std::string>;

// Copies every tensor into memory.
StateDict read_safetensors(const std::filesystem::path& path);
SafetensorsMetadata read_safetensors_metadata(const std::filesystem::path& path);

// Replaces the file atomically: after a failure or a crash, `path` holds the old file or the new.
void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                       const SafetensorsMetadata& metadata = {});

// Writes the module's `state_dict` in that way, with tied state once, under its first name.
void save_weights(nn::ModuleBase& module, const std::filesystem::path& path);

// `load_state_dict` from a safetensors file, or from the folder of a training checkpoint. A
// checkpoint's other buffers, such as the optimizer's, are passed over. So are the frozen
// parameters that it left out, if they are frozen in the module too.
UnmatchedNames load_weights(nn::ModuleBase& module, const std::filesystem::path& path,
                            const LoadOptions& options = {});

}  // namespace gradatim
