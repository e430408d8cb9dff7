#include "cli/merge.h"

#include <fmt/format.h>

#include <iostream>

#include "base/error.h"
#include "base/files.h"
#include "hub/merge.h"

namespace gradatim::cli {

void merge(const MergeOptions& options) {
  if (options.folder.empty()) fail("FOLDER is empty; name the folder to make");
  refuse_to_replace(options.folder);
  const hub::ModelSource source(options.adapter);
  if (!source.adapter()) {
    fail("{} has no {}; name an adapter, such as the folder OUTPUT/model of a run with lora.rank",
         options.adapter, hub::kAdapterConfigFile);
  }
  const auto dtype = options.dtype == "f32" ? std::optional(DType::f32) : std::nullopt;
  const hub::ModelFiles files = hub::merge_from_files(source, dtype);
  if (source.quantization())
    std::cerr << "The base is in NF4, so the adapter is merged into its dequantized weights\n";
  hub::save_folder(options.folder, files);
  std::cout << fmt::format("Saved the model in {}, in {}\n", options.folder,
                           to_string(files.tensors.front().dtype));
}

}  // namespace gradatim::cli
