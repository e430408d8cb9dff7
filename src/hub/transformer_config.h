// The keys of config.json that Llama's descendants share. Each function changes only what the file
// states, so `config` comes in holding the family's defaults.
#pragma once

#include <gradatim/models/transformer.h>

#include "hub/section.h"

namespace gradatim::hub {

// All but the biases, the rope and the types of layer.
void read_sizes(const Section& file, nn::TransformerConfig& config);

// The object with the rope settings of the layers that see the whole text.
Section rope_section(const Section& file);

nn::RopeScaling read_rope_scaling(const Section& file, const Section& rope,
                                  std::int64_t max_positions);

// The base, the scaling and the part of a head that is rotated. Returns the most positions that
// the model is meant for.
std::int64_t read_rope(const Section& file, std::int64_t usual_positions,
                       nn::TransformerConfig& config);

// An absent window has a default size. Only a null turns it off.
std::optional<std::int64_t> read_window(const Section& file, std::optional<std::int64_t> usual);

// Each layer is of type `other` or full_attention: as layer_types says, or else `is_other`.
void read_layer_types(const Section& file, nn::LayerType other,
                      const std::function<bool(std::int64_t)>& is_other,
                      nn::TransformerConfig& config);

}  // namespace gradatim::hub
