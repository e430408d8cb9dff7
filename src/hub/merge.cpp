#include "hub/merge.h"

#include "base/error.h"
#include "hub/frozen_weights.h"
#include "hub/generation_config.h"

namespace gradatim::hub {

ModelFiles merged_files(const ModelSource& source, std::optional<DType> dtype) {
  const std::shared_ptr<nn::CausalLM> model = source.frozen_model(source.read_config());
  source.load_adapter(*model);
  std::optional<Weights> found = Weights::find(source.base());
  if (!found) {
    fail("the base {} has no weights; to merge into random ones, train with lora.merge=true",
         source.base().name());
  }
  const auto weights = std::make_shared<const Weights>(std::move(*found));
  const std::vector<FrozenWeight> frozen = match_frozen(*model, *weights);

  ModelFiles files{.weights_file = kWeightsFile, .companions = source.companions()};
  // The adapter's own file says how it was prompted, and where it learned to stop.
  if (const auto text = GenerationConfig(source).after_training({}))
    files.companions[kGenerationConfigFile] = *text;
  for (const FrozenWeight& weight : frozen)
    files.tensors.push_back({weight.path, dtype.value_or(weight.stored_dtype), weight.shape()});
  // `frozen` points into the model, which must so live as long.
  files.source = [model, weights, frozen, dtype](std::size_t index, std::span<std::byte> bytes) {
    const FrozenWeight& weight = frozen[index];
    weight.load(*weights);
    const Tensor value = weight.layer ? weight.layer->merged_weight() : weight.parameter->value();
    value.copy_to(bytes.data(), value.numel(), dtype.value_or(weight.stored_dtype));
    // Zeros take no memory, and a store reaches the other names of a tied weight.
    if (weight.is_quantized()) return weight.layer->replace_weight(zeros(weight.shape()));
    *weight.parameter = zeros(weight.shape(), weight.stored_dtype);
  };
  return files;
}

}  // namespace gradatim::hub
