#include "trainer/loop/lora.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "nn/linear_layers.h"

namespace gradatim::trainer {
namespace {

using Names = std::vector<std::string>;

std::optional<nn::LoraOptions> for_new_adapters(const Settings::Lora& keys) {
  if (keys.targets && keys.targets->empty())
    fail("lora.targets is empty; name some layers, or leave the key out to adapt them all");
  if (keys.rank)
    return {{.rank = *keys.rank, .alpha = keys.alpha, .targets = keys.targets.value_or(Names())}};
  if (keys.alpha || keys.targets || keys.merge)
    fail("the other lora keys need lora.rank; add lora.rank=8 to train adapters");
  return std::nullopt;
}

// A key may repeat what the adapter says, so that one config file serves both runs.
void check_agreement(const Settings& settings, const nn::LoraOptions& saved) {
  const auto refuse = [&](const char* key, const auto& asked, const auto& found) {
    fail("{} is {}, but the adapter {} has {}; leave the key out, or start from the base model",
         key, asked, settings.model.name.string(), found);
  };
  const auto& [rank, alpha, targets, merge] = settings.lora;
  if (rank && *rank != saved.rank) refuse("lora.rank", *rank, saved.rank);
  if (alpha && alpha != saved.alpha) refuse("lora.alpha", *alpha, saved.alpha.value());
  if (targets && !std::ranges::is_permutation(*targets, saved.targets))
    refuse("lora.targets", *targets, saved.targets);
}

// Why the weights are quantized, as the start of a message. Nothing if they are not.
std::optional<std::string> why_quantized(const Settings& settings, const hub::ModelSource& source) {
  if (source.quantization()) return settings.model.name.string() + " has its weights in 4 bits";
  if (settings.model.quantize == Quantization::none) return std::nullopt;
  return "model.quantize=nf4 holds the weights in 4 bits";
}

void prepare_base(nn::ModuleBase& model, const Settings& settings, const hub::ModelSource& source,
                  DType stored_dtype) {
  // XLA's own schedule may keep every weight dequantized, which would defeat the purpose.
  if (const auto cause = why_quantized(settings, source); cause && settings.device.is_xla)
    fail("{}, which device=xla does not support; use cpu or cuda", *cause);
  source.prepare_frozen(model, stored_dtype, settings.model.quantize == Quantization::nf4);
}

}  // namespace

std::optional<nn::LoraOptions> add_adapters(nn::ModuleBase& model, const Settings& settings,
                                            const hub::ModelSource& source, DType stored_dtype) {
  const std::optional<hub::AdapterConfig>& saved = source.adapter();
  std::optional<nn::LoraOptions> options =
      saved ? saved->options_for(model) : for_new_adapters(settings.lora);
  if (!options) {
    if (const auto cause = why_quantized(settings, source))
      fail("{}, which cannot be trained; add lora.rank=8 to train adapters beside them", *cause);
    return std::nullopt;
  }
  options->dropout = settings.model.dropout.value_or(options->dropout);
  options = nn::add_lora(model, *options);
  if (saved) check_agreement(settings, *options);
  prepare_base(model, settings, source, stored_dtype);
  return options;
}

void freeze_model(nn::ModuleBase& model, const Settings& settings, const hub::ModelSource& source,
                  DType stored_dtype) {
  for (Parameter* parameter : model.parameters()) parameter->freeze();
  prepare_base(model, settings, source, stored_dtype);
}

std::int64_t merging_bytes(nn::ModuleBase& model, int parts) {
  constexpr std::int64_t kF32 = sizeof(float);
  std::int64_t state = 0;
  for (const Parameter* parameter : model.parameters()) {
    // A trained weight has two moments.
    state +=
        parameter->value().numel() *
        (parameter->frozen() ? static_cast<std::int64_t>(size_of(parameter->dtype())) : 3 * kF32);
  }
  std::map<std::string, const Parameter*> by_path;
  for (const auto& [path, parameter] : model.named_parameters()) by_path[path] = parameter;

  // One weight at a time is computed in f32, unless it is so already, and copied for writing; a
  // split one is gathered first. The workspace of the largest product stays allocated meanwhile.
  std::int64_t in_flight = 0;
  std::int64_t product = 0;
  for (const auto& [path, parameter] : by_path) {
    if (!is_floating(parameter->dtype())) continue;
    const std::int64_t bytes = parameter->value().numel() * kF32;
    const bool is_adapted = by_path.contains(path.substr(0, path.rfind('.')) + ".lora_A.weight");
    const bool is_computed = is_adapted || parameter->dtype() != DType::f32;
    const int copies = 1 + (is_computed ? 1 : 0) + (parts > 1 ? 1 : 0);
    in_flight = std::max(in_flight, copies * bytes);
    if (is_adapted) product = std::max(product, bytes);
  }
  // A quantized weight is dequantized beside the product.
  for (const nn::LinearLayer& layer : nn::linear_layers(model)) {
    if (!layer.is_quantized()) continue;
    const std::int64_t bytes = layer.in_features() * layer.out_features() * kF32;
    in_flight = std::max(in_flight, (parts > 1 ? 3 : 2) * bytes);
    product = std::max(product, 2 * bytes);
  }
  return state / parts + in_flight + product;
}

std::string describe_adapters(nn::ModuleBase& model, const nn::LoraOptions& options) {
  std::int64_t trained = 0;
  for (const Parameter* parameter : model.parameters()) {
    if (!parameter->frozen()) trained += parameter->value().numel();
  }
  return fmt::format("LoRA: rank {} on {}; {} parameters are trained{}", options.rank,
                     fmt::join(options.targets, ", "), trained,
                     nn::has_quantized_layers(model) ? ", over a base in NF4" : "");
}

}  // namespace gradatim::trainer
