#include <gradatim/weights.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "export/checkpoint.h"
#include "export/safetensors.h"
#include "tensor/node.h"

namespace gradatim {
namespace {

namespace fs = std::filesystem;

// `read` fills the tensor's own memory, so no second copy is made.
Tensor filled(ir::Type type, const std::function<void(std::span<std::byte>)>& read) {
  const auto data = std::make_shared<Storage>(type.bytes());
  read({data->data(), data->size()});
  return detail::make_leaf(std::move(type), data);
}

StateDict read_file_part(const fs::path& path, const std::string& prefix) {
  const safetensors::Reader file(path);
  StateDict tensors;
  for (const std::string& name : file.names()) {
    if (!name.starts_with(prefix)) continue;
    const safetensors::TensorInfo info = file.info(name);
    tensors[name] = filled({info.dtype, info.shape}, [&](auto bytes) { file.read(name, bytes); });
  }
  return tensors;
}

StateDict read_checkpoint_part(const fs::path& folder, nn::ModuleBase& module,
                               const std::string& prefix) {
  ckpt::Reader reader(folder);
  const StateDict own = module.state_dict();
  StateDict tensors;
  for (const ckpt::Entry& entry : reader.manifest().tensors) {
    const TensorSpec& spec = entry.spec;
    if (!spec.name.starts_with(prefix)) continue;
    if (spec.kind != TensorKind::parameter && !own.contains(spec.name.substr(prefix.size())))
      continue;
    tensors[spec.name] =
        filled({spec.dtype, spec.shape}, [&](auto bytes) { reader.read(entry, 0, bytes); });
  }
  for (const auto& [path, parameter] : module.named_parameters()) {
    if (parameter->frozen() && std::ranges::count(reader.manifest().omitted, prefix + path) > 0)
      tensors[prefix + path] = *parameter;
  }
  return tensors;
}

}  // namespace

StateDict read_safetensors(const fs::path& path) { return read_file_part(path, ""); }

SafetensorsMetadata read_safetensors_metadata(const fs::path& path) {
  return safetensors::Reader(path).metadata();
}

void write_safetensors(const fs::path& path, const StateDict& tensors,
                       const SafetensorsMetadata& metadata) {
  std::vector<safetensors::TensorInfo> infos;
  for (const auto& [name, x] : tensors) {
    if (!x.defined()) fail("cannot write {}: the tensor '{}' is undefined", path.string(), name);
    infos.push_back({name, x.dtype(), x.shape()});
  }
  const auto source = [&](std::size_t i, std::span<std::byte> bytes) {
    const Tensor& x = tensors.at(infos[i].name);
    x.copy_to(bytes.data(), x.numel(), x.dtype());
  };
  safetensors::write(path, infos, source, metadata);
}

void save_weights(nn::ModuleBase& module, const fs::path& path) {
  StateDict tensors = module.state_dict();
  std::set<std::uint64_t> seen;
  const auto drop_repeats = [&](const auto& states) {
    for (const auto& [name, state] : states) {
      if (!seen.insert(state->id()).second) tensors.erase(name);
    }
  };
  drop_repeats(module.named_parameters());
  drop_repeats(module.named_buffers());
  write_safetensors(path, tensors);
}

UnmatchedNames load_weights(nn::ModuleBase& module, const fs::path& path,
                            const LoadOptions& options) {
  std::error_code unreadable;  // The file's reader says why.
  const StateDict tensors = is_directory(path, unreadable)
                                ? read_checkpoint_part(path, module, options.prefix)
                                : read_file_part(path, options.prefix);
  try {
    return module.load_state_dict(tensors, options);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace gradatim
