#pragma once

#include <string>

namespace gradatim::cli {

struct MergeOptions {
  std::string adapter, folder;
  // "base" or "f32".
  std::string dtype = "base";
};

void merge(const MergeOptions& options);

}  // namespace gradatim::cli
