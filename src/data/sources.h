// What data.train and data.eval may name: files, folders and globs, alone or in a list.
#pragma once

#include <string>
#include <vector>

#include "data/data_files.h"

namespace gradatim::data {

// The items of `a,b`, `[a, b]` or `["a","b"]`. A path that exists is one item, whatever it holds.
std::vector<std::string> split_list(const std::string& text);

// The files that one item stands for.
struct Source {
  // At least one.
  std::vector<DataFile> files;
  // For a folder or a glob, the folder below which the files' names may show splits.
  std::optional<std::filesystem::path> folder;
};

Source find_source(const std::string& item, const PathFilter& is_excluded, Rules rules);

}  // namespace gradatim::data
