#include "hub/frozen_weights.h"

#include <gradatim/ops.h>

#include "base/error.h"
#include "base/os.h"
#include "hub/pretrained.h"
#include "tensor/node.h"

namespace gradatim::hub {
namespace {

using Parameters = std::vector<nn::Named<Parameter>>;

Parameters frozen_parameters(nn::ModuleBase& model) {
  Parameters parameters = model.named_parameters();
  std::erase_if(parameters, [](const auto& named) { return !named.value->frozen(); });
  return parameters;
}

// Replaces the parameters, since assigning would keep their dtype and copy the mapped memory.
void replace(const Parameters& parameters, const std::function<Tensor(std::size_t)>& value_for) {
  std::map<std::uint64_t, const Parameter*> replaced;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    Parameter& parameter = *parameters[i].value;
    const auto [first, is_first] = replaced.try_emplace(parameter.id(), &parameter);
    parameter = is_first ? Parameter(value_for(i)) : Parameter();
    parameter.tie(*first->second);
    parameter.freeze();
  }
}

class Mappings {
 public:
  Tensor tensor(const safetensors::Reader& shard, const std::string& name) {
    const safetensors::TensorInfo info = shard.info(name);
    const auto offset = static_cast<std::size_t>(shard.offset(name));
    if (offset % size_of(info.dtype) != 0)
      return from_bytes(shard.read(name), info.dtype, info.shape);

    std::shared_ptr<const os::MappedFile>& file = files_[shard.path()];
    if (!file) file = std::make_shared<os::MappedFile>(shard.path());
    if (offset + info.size_in_bytes() > file->bytes().size()) {
      fail("cannot read tensor '{}': {} has changed since it was opened", name,
           shard.path().string());
    }
    const std::span<const std::byte> bytes = file->bytes().subspan(offset, info.size_in_bytes());
    return detail::make_leaf({info.dtype, info.shape}, std::make_shared<Storage>(bytes, file));
  }

 private:
  std::map<std::filesystem::path, std::shared_ptr<const os::MappedFile>> files_;
};

}  // namespace

void convert_frozen(nn::ModuleBase& model, DType dtype) {
  const Parameters parameters = frozen_parameters(model);
  replace(parameters, [&](std::size_t i) { return astype(*parameters[i].value, dtype); });
}

void map_frozen(nn::ModuleBase& model, const Weights& weights) {
  const Parameters parameters = frozen_parameters(model);
  const std::vector<std::string> names = match_weights(parameters, weights);
  Mappings mappings;
  replace(parameters, [&](std::size_t i) {
    Tensor stored = mappings.tensor(weights.shard(names[i]), names[i]);
    // An f64 weight would promote the whole step to f64.
    if (stored.dtype() == DType::f64) stored = evaluate(astype(stored, DType::f32));
    return stored;
  });
}

}  // namespace gradatim::hub
