#include "hub/dataset_layout.h"

#include <fmt/ranges.h>
#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>
#include <regex>
#include <set>
#include <span>

#include "base/error.h"

namespace gradatim::hub {
namespace {

using Strings = std::vector<std::string>;

Strings parts_of(const std::filesystem::path& path) {
  const std::filesystem::path plain = path.lexically_normal();
  return {plain.begin(), plain.end()};
}

// `**` is any number of folders. What is hidden, or in a folder like __pycache__, must be named.
bool glob_matches(std::span<const std::string> pattern, std::span<const std::string> path) {
  if (pattern.empty() || path.empty()) return pattern.empty() && path.empty();
  const std::string& name = path.front();
  const bool is_special = name.starts_with('.') || (name.starts_with("__") && path.size() > 1);
  if (pattern.front() == "**") {
    return glob_matches(pattern.subspan(1), path) ||
           (!is_special &&
            (pattern.size() + path.size() == 2 || glob_matches(pattern, path.subspan(1))));
  }
  return (!is_special || pattern.front().starts_with(name.front())) &&
         fnmatch(pattern.front().c_str(), name.c_str(), 0) == 0 &&
         glob_matches(pattern.subspan(1), path.subspan(1));
}

// The formats, the likeliest to be the data first. A repository may also hold scripts and pictures.
const std::vector<Strings> kDataFormats = {
    {"parquet", "parq"}, {"arrow"}, {"jsonl", "json", "ndjson"},
    {"csv", "tsv"},      {"txt"},   {"zip", "tar", "xlsx"}};

bool has_format(const std::string& file, const Strings& extensions) {
  const std::string name = std::filesystem::path(file).filename().string() + '.';
  return std::ranges::any_of(extensions, [&](const std::string& extension) {
    return fnmatch(("*." + extension + ".*").c_str(), name.c_str(), FNM_CASEFOLD) == 0;
  });
}

bool is_data_file(const std::string& file) {
  static const Strings kMetadata = {"config.json", "dataset_info.json", "dataset_infos.json",
                                    "dataset_dict.json", "dummy_data.zip"};
  return std::ranges::count(kMetadata, std::filesystem::path(file).filename().string()) == 0 &&
         std::ranges::any_of(kDataFormats,
                             [&](const Strings& format) { return has_format(file, format); });
}

// A data set is in one format: that of most of its files.
void keep_main_format(SplitFiles& splits) {
  const auto count = [&](const Strings& format) {
    std::ptrdiff_t total = 0;
    for (const auto& [split, files] : splits)
      total += std::ranges::count_if(files, [&](auto& file) { return has_format(file, format); });
    return total;
  };
  const Strings& format = *std::ranges::max_element(kDataFormats, {}, count);
  for (auto& [split, files] : splits)
    std::erase_if(files, [&](const std::string& file) { return !has_format(file, format); });
}

Strings matching(const Strings& files, const Strings& patterns) {
  Strings found;
  for (const std::string& pattern : patterns) {
    const Strings parts = parts_of(pattern);
    std::ranges::copy_if(files, std::back_inserter(found),
                         [&](const auto& file) { return glob_matches(parts, parts_of(file)); });
  }
  return found;
}

// The first of these that any file fits decides: shards as `push_to_hub` names them, a split's word
// in a folder's name, or one in a file's. Otherwise all files are for training.
SplitFiles splits_by_name(const Strings& all_files) {
  const Strings files = matching(all_files, {"**"});
  SplitFiles splits;
  static const std::regex kShard(R"(data/([^/]+)-\d{5}-of-\d{5}[^/]*\.[^/]*)");
  for (const std::string& file : files) {
    if (std::smatch match; std::regex_match(file, match, kShard)) splits[match[1]].push_back(file);
  }
  for (const char* after_word : {"([-._ 0-9][^/]*)?/", "[-._ 0-9][^/]*$"}) {
    if (!splits.empty()) return splits;
    for (const auto& [split, words] : {std::pair{"train", "train|training"},
                                       {"validation", "validation|valid|dev|val"},
                                       {"test", "test|testing|eval|evaluation"}}) {
      const std::regex named(fmt::format("(^|[-._ 0-9/])({}){}", words, after_word));
      for (const std::string& file : files) {
        if (std::regex_search(file, named)) splits[split].push_back(file);
      }
    }
  }
  return splits.empty() ? SplitFiles{{"train", files}} : splits;
}

Strings one_or_more(const YAML::Node& node) {
  return node.IsScalar() ? Strings{node.Scalar()} : node.as<Strings>();
}

// The YAML between two lines of three dashes, at the top.
std::string front_matter(const std::string& card) {
  const std::size_t start = card.find_first_not_of(" \n");
  if (start == std::string::npos || card.compare(start, 3, "---") != 0) return {};
  return card.substr(start, card.find("\n---", start) - start);
}

}  // namespace

DatasetLayout::DatasetLayout(const std::string& card, std::vector<std::string> files)
    : files_(std::move(files)) {
  std::erase_if(files_, std::not_fn(is_data_file));
  try {
    read_configs(front_matter(card));
  } catch (const YAML::Exception& error) {
    fail("line {} of its README.md does not describe its files: {}; download them, and name them",
         error.mark.line + 1, error.msg);
  }
  if (configs_.empty()) configs_.push_back({.name = "default"});
}

void DatasetLayout::read_configs(const std::string& yaml) {
  const YAML::Node card = YAML::Load(yaml);
  if (!card.IsMap()) return;
  for (const YAML::Node& node : card["configs"]) {
    // Old cards list only names here.
    if (!node.IsMap()) continue;
    Config& config = configs_.emplace_back();
    config.name = node["config_name"].as<std::string>();
    config.is_default = config.name == "default" || node["default"].as<bool>(false);
    config.folder = node["data_dir"].as<std::string>("");
    for (const char* option : {"field", "names", "column_names", "skiprows", "filters"}) {
      if (node[option]) config.reading_option = option;
    }
    const YAML::Node files = node["data_files"];
    if (!files) continue;
    if (files.IsSequence() && files.size() > 0 && files[0].IsMap()) {
      for (const YAML::Node& split : files)
        config.patterns[split["split"].as<std::string>()] = one_or_more(split["path"]);
    } else {
      config.patterns["train"] = one_or_more(files);
    }
  }
}

bool DatasetLayout::has_config(const std::string& name) const {
  return std::ranges::count(configs_, name, &Config::name) > 0;
}

const DatasetLayout::Config& DatasetLayout::find_config(const std::string& name) const {
  Strings names;
  for (const Config& config : configs_) {
    if (name.empty() ? config.is_default || configs_.size() == 1 : config.name == name)
      return config;
    names.push_back(config.name);
  }
  fail("it has no {}; name one of these, as in OWNER/NAME:CONFIG:SPLIT: {}",
       name.empty() ? "default config" : "config '" + name + "'", fmt::join(names, ", "));
}

Strings DatasetLayout::unassigned() const {
  const Config& config = configs_.front();
  if (configs_.size() > 1 || !config.patterns.empty() || !config.folder.empty()) return {};
  SplitFiles all{{"", matching(files_, {"**"})}};
  keep_main_format(all);
  for (const auto& [split, files] : splits("")) {
    const std::set<std::string> assigned(files.begin(), files.end());
    std::erase_if(all[""], [&](const std::string& file) { return assigned.contains(file); });
  }
  return all[""];
}

SplitFiles DatasetLayout::splits(const std::string& name) const {
  const Config& config = find_config(name);
  if (!config.reading_option.empty()) {
    fail("its README.md sets '{}', which is not supported; save the data as Parquet or JSONL",
         config.reading_option);
  }
  const std::string folder = (std::filesystem::path(config.folder) / "").lexically_normal();
  const std::string prefix = folder == "." || folder == "./" ? "" : folder;
  Strings inside;
  for (const std::string& file : files_) {
    if (file.starts_with(prefix)) inside.push_back(file.substr(prefix.size()));
  }
  SplitFiles splits = config.patterns.empty() ? splits_by_name(inside) : SplitFiles();
  for (const auto& [split, patterns] : config.patterns) splits[split] = matching(inside, patterns);
  keep_main_format(splits);
  for (auto& [split, files] : splits) {
    for (std::string& file : files) file.insert(0, prefix);
  }
  return splits;
}

}  // namespace gradatim::hub
