// The step file: a zip archive of a manifest, graphs as text, and state as safetensors.
#pragma once

#include <filesystem>
#include <functional>

#include "export/manifest.h"
#include "tensor/node.h"

namespace gradatim::gstep {

// `graphs` and `data` run parallel to the manifest's lists.
struct Contents {
  Manifest manifest;
  std::vector<ir::Graph> graphs;
  std::vector<StoragePtr> data;
};

enum class Data : std::uint8_t { keep, only_check };

// Checks all of the file, the quickest parts first.
Contents read(const std::filesystem::path& path, Data data = Data::keep);

// Gives the value of the state at `index`. It is asked for one at a time, and is not copied.
using StateSource = std::function<StoragePtr(std::size_t index)>;

// A failure leaves `path` as it was. What `read` would refuse is refused here.
void write(const std::filesystem::path& path, const Manifest& manifest,
           const std::vector<const ir::Graph*>& graphs, const StateSource& source);

}  // namespace gradatim::gstep
