#pragma once

#include "hub/adapter.h"
#include "hub/bitsandbytes.h"
#include "hub/model_config.h"
#include "hub/repository.h"

namespace gradatim::hub {

// What a model's name stands for: a whole model, or an adapter and the model that it adapts.
class ModelSource {
 public:
  // A folder or a hub name. It reads no weights.
  explicit ModelSource(const std::string& name, UnknownKeys unknown_keys = UnknownKeys::refuse);

  // Nothing for a whole model.
  const std::optional<AdapterConfig>& adapter() const { return adapter_; }
  // The repository with config.json and the weights. As in transformers, a folder that holds both
  // an adapter and a model is its own base.
  const Repository& base() const { return base_; }
  ModelConfig read_config() const;
  // The base's hub name or absolute path, which is valid from any working directory.
  std::string lasting_base_name() const;
  // The repository with the tokenizer and the chat template. An adapter may bring its own.
  const Repository& for_text() const;
  // What a saved model needs beside its weights, so that it loads and tokenizes as this one does.
  Companions companions() const;

  // Nothing, unless the base is stored in NF4 or the adapter was trained on it so. A base that is
  // quantized in another way is an Error.
  std::optional<QuantizationConfig> quantization() const;

  // Gives a model's frozen weights the dtype that they are stored in. Its linear layers go to NF4
  // if `quantize` or this source says so. It reads no weights.
  void prepare_frozen(nn::ModuleBase& model, DType stored_dtype, bool quantize) const;

  // Loads the adapter, if this is one.
  void load_adapter(nn::ModuleBase& model) const;
  // For a model whose base is frozen: reads the base's `weights`, if it has any, and loads the
  // adapter, if this is one. `on_loaded` sees each frozen weight before the next is read.
  void load_frozen(nn::ModuleBase& model, const std::optional<Weights>& weights,
                   const std::function<void(Parameter&)>& on_loaded = {}) const;

 private:
  Repository named_;
  std::optional<AdapterConfig> adapter_;
  Repository base_;
  UnknownKeys unknown_keys_;
};

}  // namespace gradatim::hub
