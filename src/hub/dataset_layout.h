// Which files of a data set's repository make up each split, by the rules of Hugging Face's
// `datasets`: the `configs` of its card, or else the names of its files.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace gradatim::hub {

// Each split's files, in order.
using SplitFiles = std::map<std::string, std::vector<std::string>>;

class DatasetLayout {
 public:
  // `card` is the text of README.md, or empty. `files` are all of the repository's, sorted.
  DatasetLayout(const std::string& card, std::vector<std::string> files);

  bool has_config(const std::string& name) const;
  // Of the config of this name, or if that is empty the default. A split may have no file.
  SplitFiles splits(const std::string& name) const;
  // Data files whose names put them in no split. None, if a card says which files count.
  std::vector<std::string> unassigned() const;

 private:
  struct Config {
    std::string name;
    bool is_default = false;
    std::string folder;
    // Globs for each split. With none, the files' names decide.
    SplitFiles patterns;
    // An option of the card's that would change how the files are read.
    std::string reading_option;
  };

  void read_configs(const std::string& yaml);
  const Config& find_config(const std::string& name) const;

  std::vector<std::string> files_;
  std::vector<Config> configs_;
};

}  // namespace gradatim::hub
