// Weights that are not trained keep the type that they are stored in, unless they are quantized.
#pragma once

#include "hub/weights.h"
#include "nn/linear_layers.h"

namespace gradatim::hub {

// The first two replace frozen parameters with new ones, keep the ties between them, and compute
// nothing. A step that uses the model must then be built again.

// Gives them the dtype that the files are expected to have. A step can then be compiled before any
// weights are downloaded.
void convert_frozen(nn::ModuleBase& model, DType dtype);

// Gives them the dtypes that the files do have, and says whether that replaced any. If the files
// are quantized, so are those layers and no others. Checks as load_weights does.
bool convert_frozen(nn::ModuleBase& model, const Weights& weights);

// A frozen weight of a model, and where the files have it.
struct FrozenWeight {
  std::string path;
  // Undefined if it is quantized.
  Parameter* parameter;
  // The layer that it is the matrix of, if any.
  std::optional<nn::LinearLayer> layer;
  std::string stored_name;
  // If it is packed, the type that it had before.
  DType stored_dtype = DType::f32;

  bool is_quantized() const { return layer && layer->is_quantized(); }
  Shape shape() const { return layer ? layer->weight_shape() : parameter->shape(); }
  // Reads it, and quantizes it if the layer is so. It is not mapped, since whoever wrote to a file
  // would then change the model, or crash the process.
  void load(const Weights& weights) const;
};

// Converts them as above, and lists them. Tied ones appear once.
std::vector<FrozenWeight> match_frozen(nn::ModuleBase& model, const Weights& weights);

// Loads them all. `on_loaded` sees each parameter before the next weight is read.
void load_frozen_weights(nn::ModuleBase& model, const Weights& weights,
                         const std::function<void(Parameter&)>& on_loaded = {});

// Computes random weights one by one. All at once, each would also be held as it was drawn, in f32.
void draw_frozen_weights(nn::ModuleBase& model,
                         const std::function<void(Parameter&)>& on_loaded = {});

}  // namespace gradatim::hub
