#include <gradatim/weights.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "export/checkpoint.h"
#include "export/safetensors.h"
#include "nn/state_dict.h"
#include "tensor/filled.h"

namespace gradatim {
namespace {

namespace fs = std::filesystem;
using detail::filled;

Tensor read_tensor(const safetensors::Reader& file, const std::string& name) {
  const safetensors::TensorInfo info = file.info(name);
  return filled({info.dtype, info.shape}, [&](auto bytes) { file.read(name, bytes); });
}

// What a file or a checkpoint has for a module. Tensors that the module lacks are not read.
struct Stored {
  StateDict tensors;
  // The paths of frozen parameters that it leaves out on purpose.
  std::set<std::string> omitted;
};

Stored read_stored(const fs::path& path, nn::ModuleBase& module, const std::string& prefix) {
  std::set<std::string> wanted;
  for (const auto& [name, x] : module.state_dict()) wanted.insert(prefix + name);
  Stored stored;
  std::error_code unreadable;  // The file's reader says why.
  if (!is_directory(path, unreadable)) {
    const safetensors::Reader file(path);
    for (const std::string& name : file.names())
      stored.tensors[name] = wanted.contains(name) ? read_tensor(file, name) : Tensor();
    return stored;
  }
  if (!exists(path / "checkpoint.json", unreadable)) {
    fail(
        "{} is a folder with no checkpoint.json; name a safetensors file or a training checkpoint, "
        "or load a pretrained model's folder with hub::from_pretrained",
        path.string());
  }
  ckpt::Reader reader(path);
  for (const ckpt::Entry& entry : reader.manifest().tensors) {
    const TensorSpec& spec = entry.spec;
    if (wanted.contains(spec.name)) {
      stored.tensors[spec.name] =
          filled({spec.dtype, spec.shape}, [&](auto bytes) { reader.read(entry, 0, bytes); });
    } else if (spec.kind == TensorKind::parameter) {
      stored.tensors[spec.name] = Tensor();
    }
  }
  for (const auto& [name, parameter] : module.named_parameters()) {
    if (parameter->frozen() && std::ranges::count(reader.manifest().omitted, prefix + name) > 0)
      stored.omitted.insert(name);
  }
  return stored;
}

}  // namespace

StateDict read_safetensors(const fs::path& path) {
  const safetensors::Reader file(path);
  StateDict tensors;
  for (const std::string& name : file.names()) tensors[name] = read_tensor(file, name);
  return tensors;
}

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
  safetensors::write(path, infos, source, metadata, Durable::yes);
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
  const auto [tensors, omitted] = read_stored(path, module, options.prefix);
  try {
    return nn::load_tensors(module, tensors, options, omitted);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace gradatim
