#include "cli/merge.h"

#include <iostream>

#include "base/error.h"
#include "hub/frozen_weights.h"
#include "hub/model_source.h"

namespace gradatim::cli {

void merge(const MergeOptions& options) {
  const hub::ModelSource source(options.adapter);
  if (!source.adapter()) fail("{} is no adapter, so there is nothing to merge", options.adapter);
  const std::unique_ptr<nn::CausalLM> model = hub::make_model(source.read_config());
  nn::add_lora(*model, source.adapter()->options_for(*model));
  source.load_frozen(*model, hub::Weights::find(source.base()));
  hub::save_folder(options.folder, hub::merged_files(std::move(*model), source.companions()));
  std::cout << "Saved the model in " << options.folder << '\n';
}

}  // namespace gradatim::cli
