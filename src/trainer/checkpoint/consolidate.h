#pragma once

#include <filesystem>

namespace gradatim::trainer {

// Writes the weights in a checkpoint of `gradatim train` as a model's folder, or an adapter's. It
// holds one tensor at a time.
void consolidate(const std::filesystem::path& checkpoint, const std::filesystem::path& folder);

}  // namespace gradatim::trainer
