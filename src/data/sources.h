// What data.train and data.eval may name: files, folders, globs and data sets on the Hub, alone or
// in a list.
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
  // For a data set on the Hub and Use::train_and_eval, its validation split, if it has one.
  std::vector<DataFile> valid;
};

// What an item was named for, which decides the splits to download if it names none.
enum class Use : std::uint8_t { train, train_and_eval, eval };

Source find_source(const std::string& item, Use use, const PathFilter& is_excluded, Rules rules);

}  // namespace gradatim::data
