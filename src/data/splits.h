// Data sets come as a folder of train, validation and test files, which their names tell apart.
#pragma once

#include <filesystem>
#include <vector>

#include "data/data_files.h"

namespace gradatim::data {

struct Splits {
  std::vector<DataFile> train, valid, test;
  // Whether `train` holds the held-out files, for want of any other.
  bool is_all_held_out = false;
};

// Sorts the files of `folder`. If their names show no splits, all are for training. A file of
// records that could belong to any is an Error.
Splits find_splits(const std::filesystem::path& folder, std::vector<DataFile> files);

}  // namespace gradatim::data
