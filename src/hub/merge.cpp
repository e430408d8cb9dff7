#include "hub/merge.h"

#include "base/error.h"
#include "hub/frozen_weights.h"
#include "hub/generation_config.h"

namespace gradatim::hub {

ModelFiles merge_from_files(const ModelSource& source, std::optional<DType> dtype) {
  const ModelConfig config = source.read_config();
  const std::shared_ptr<nn::CausalLM> model = config.make({});
  nn::add_lora(*model, source.adapter().value().options_for(*model));
  source.prepare_frozen(*model, config.stored_dtype, /*quantize=*/false);
  source.load_adapter(*model);
  std::optional<Weights> found = Weights::find(source.base());
  if (!found) {
    fail("the base {} has no weights; to merge into random ones, train with lora.merge=true",
         source.base().name());
  }
  const auto weights = std::make_shared<const Weights>(std::move(*found));
  const std::vector<FrozenWeight> frozen = match_frozen(*model, *weights);

  // The adapter's own file says how it was prompted, and where it learned to stop.
  ModelFiles files{.weights_file = kWeightsFile,
                   .companions = trained_companions(source, {}, /*is_adapter=*/false)};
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
