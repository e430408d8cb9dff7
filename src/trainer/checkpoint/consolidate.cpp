#include "trainer/checkpoint/consolidate.h"

#include "base/files.h"
#include "export/checkpoint.h"
#include "hub/adapter.h"
#include "trainer/checkpoint/run_state.h"

namespace gradatim::trainer {

void consolidate(const std::filesystem::path& checkpoint, const std::filesystem::path& folder) {
  refuse_to_replace(folder);
  read_run_state(checkpoint);
  ckpt::Reader reader(checkpoint);
  const bool is_adapter = reader.manifest().files.contains(hub::kAdapterConfigFile);

  hub::ModelFiles files{.weights_file = is_adapter ? hub::kAdapterWeightsFile : hub::kWeightsFile};
  for (const auto& [name, hash] : reader.manifest().files) {
    if (name != kRunStateFile) files.companions[name] = reader.file(name);
  }
  std::vector<const ckpt::Entry*> weights;
  for (const ckpt::Entry& entry : reader.manifest().tensors) {
    const TensorSpec& spec = entry.spec;
    if (spec.kind != TensorKind::parameter) continue;
    weights.push_back(&entry);
    files.tensors.push_back({is_adapter ? hub::adapter_key(spec.name, files.companions) : spec.name,
                             spec.dtype, spec.shape});
  }
  files.source = [&](std::size_t i, std::span<std::byte> bytes) {
    reader.read(*weights[i], 0, bytes);
  };
  hub::save_folder(folder, files);
}

}  // namespace gradatim::trainer
