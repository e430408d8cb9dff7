// Models that bitsandbytes has quantized, as transformers saves them. Beside a *packed* weight of
// two codes a byte lie its scales and its description, under names that extend the weight's.
#pragma once

#include <gradatim/nn.h>

#include "hub/weights.h"

namespace gradatim::hub {

class Section;

// Says that a model's linear layers are held in NF4.
struct QuantizationConfig {
  // Paths of the modules that are not, or the starts or ends of those.
  std::vector<std::string> skipped;

  bool skips(const std::string& path) const;
};

// Reads what transformers calls quantization_config. Any other method or type is an Error.
QuantizationConfig read_quantization_config(const Section& section);

// The text of a file that holds such settings, with no module skipped.
std::string nf4_config_text();

bool is_packed(const Weights& weights, const std::string& name);

// Whether the tensor is one of those beside a packed weight.
bool is_quantization_state(const Weights& weights, const std::string& name);

// The type that a packed weight had before it was quantized. It is an Error if it was no
// [rows, columns] matrix.
DType check_packed(const Weights& weights, const std::string& name, std::int64_t rows,
                   std::int64_t columns);

// Scales that were themselves quantized become f32.
nn::Nf4Weight read_packed(const Weights& weights, const std::string& name, std::int64_t rows,
                          std::int64_t columns);

}  // namespace gradatim::hub
