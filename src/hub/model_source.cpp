#include "hub/model_source.h"

#include "base/error.h"
#include "hub/frozen_weights.h"

namespace gradatim::hub {
namespace {

std::optional<AdapterConfig> find_adapter(const Repository& repository) {
  const std::optional<std::filesystem::path> path = repository.find(kAdapterConfigFile);
  return path ? std::optional(read_adapter_config(*path)) : std::nullopt;
}

Repository base_of(const Repository& adapter, const AdapterConfig& config) {
  try {
    Repository base(config.base);
    if (base.find(kAdapterConfigFile)) fail("'{}' is itself an adapter", config.base);
    base.get("config.json");
    return base;
  } catch (const Error& error) {
    fail("cannot open the base of the adapter '{}', which is base_model_name_or_path in its {}: {}",
         adapter.name(), kAdapterConfigFile, error.what());
  }
}

}  // namespace

ModelSource::ModelSource(const std::string& name)
    : named_(name),
      adapter_(find_adapter(named_)),
      base_(adapter_ ? base_of(named_, *adapter_) : named_) {}

std::string ModelSource::lasting_base_name() const {
  return base_.is_folder() ? std::filesystem::canonical(base_.name()).string() : base_.name();
}

const Repository& ModelSource::for_text() const {
  return adapter_ && named_.find("tokenizer.json") ? named_ : base_;
}

Companions ModelSource::companions() const {
  Companions of_base = read_companions(base_);
  if (&for_text() == &base_) return of_base;
  Companions files = read_companions(named_);
  for (const char* name : {"config.json", "generation_config.json"}) {
    files.erase(name);
    files.insert(of_base.extract(name));
  }
  return files;
}

void ModelSource::load_frozen(nn::ModuleBase& model, const std::optional<Weights>& weights,
                              const std::function<void(Parameter&)>& on_loaded) const {
  if (adapter_) load_adapter(model, named_.get(kAdapterWeightsFile));
  if (weights) load_frozen_weights(model, *weights, on_loaded);
}

}  // namespace gradatim::hub
