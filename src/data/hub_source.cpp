#include "data/hub_source.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <regex>

#include "base/error.h"
#include "hub/dataset_layout.h"
#include "hub/remote_repository.h"
#include "hub/text_file.h"

namespace gradatim::data {
namespace {

constexpr std::string_view kHubScheme = "hf://datasets/";

// The name, and each word after it.
std::vector<std::string> split_at_colons(std::string_view item) {
  if (item.starts_with(kHubScheme)) item.remove_prefix(kHubScheme.size());
  std::vector<std::string> words;
  for (const auto word : std::views::split(item, ':')) words.emplace_back(word.begin(), word.end());
  return words;
}

// The first of these that the data set has, or else empty.
std::string first_split(const hub::SplitFiles& splits, std::initializer_list<const char*> names) {
  const auto* found = std::ranges::find_if(names, [&](auto name) { return splits.contains(name); });
  return found == names.end() ? "" : *found;
}

std::string validation_split(const hub::SplitFiles& splits) {
  return first_split(splits, {"validation", "valid", "val", "dev"});
}

std::string default_split(const hub::SplitFiles& splits, Use use) {
  if (splits.size() == 1) return splits.begin()->first;
  if (use != Use::eval) return "train";
  const std::string validation = validation_split(splits);
  return validation.empty() ? "test" : validation;
}

// The names of the files to read, and of those to evaluate on by default.
struct Chosen {
  std::vector<std::string> files, valid;
};

Chosen choose_split(const hub::DatasetLayout& layout, std::vector<std::string> words, Use use) {
  // A single word is a config if there is one of that name.
  const bool has_config = words.size() == 3 || (words.size() == 2 && layout.has_config(words[1]));
  if (!has_config) words.insert(words.begin() + 1, "");
  const hub::SplitFiles splits = layout.splits(words[1]);
  const bool is_named = words.size() == 3;
  const std::string split = is_named ? words[2] : default_split(splits, use);
  if (!splits.contains(split)) {
    fail("it has no split '{}'; name one of these, as in {}:SPLIT: {}", split,
         has_config ? words[0] + ':' + words[1] : words[0],
         fmt::join(std::views::keys(splits), ", "));
  }
  if (const std::vector<std::string> rest = layout.unassigned();
      !is_named && use != Use::eval && !rest.empty()) {
    fail(
        "{} is in no split, and would be left out. To train on the split '{}' alone, give {}:{}; "
        "or download the files, and name them",
        rest.front(), split, words[0], split);
  }
  Chosen chosen{.files = splits.at(split)};
  if (chosen.files.empty()) {
    fail(
        "its split '{}' has no file of Parquet, Arrow, JSON, CSV or text, and no loading script is "
        "run; save the data in one of those",
        split);
  }
  const std::string valid = validation_split(splits);
  if (use == Use::train_and_eval && !is_named && !valid.empty() && valid != split)
    chosen.valid = splits.at(valid);
  return chosen;
}

}  // namespace

bool names_hub_dataset(const std::string& item) {
  if (item.starts_with(kHubScheme)) return true;
  static const std::regex kFileName(
      R"(.*\.(jsonl?|jsonlines|ndjson|[ct]sv|te?xt|md|gz|zip|tar|xlsx?))", std::regex::icase);
  const std::string name = item.substr(0, item.find(':'));
  const std::size_t slash = name.find('/');
  std::error_code unreadable;
  return slash != std::string::npos && hub::is_hub_name(name) && !is_columnar(name) &&
         !std::regex_match(name, kFileName) &&
         !std::filesystem::exists(name.substr(0, slash), unreadable);
}

Source fetch_hub_dataset(const std::string& item, Use use, Rules rules) {
  const std::vector<std::string> words = split_at_colons(item);
  if (words.empty() || words.size() > 3 || !hub::is_hub_name(words.front()) ||
      item.find('[') != std::string::npos) {
    fail("{} must be OWNER/NAME, OWNER/NAME:SPLIT or OWNER/NAME:CONFIG:SPLIT, with no slice", item);
  }
  const hub::RemoteRepository repository({words.front(), hub::RepoId::Kind::dataset},
                                         hub::Settings::from_environment());
  std::vector<std::string> names = repository.list();
  const std::string card =
      std::ranges::count(names, "README.md") > 0 ? hub::read_text(repository.get("README.md")) : "";
  Chosen chosen;
  try {
    chosen = choose_split({card, std::move(names)}, words, use);
  } catch (const Error& error) {
    fail("cannot use the data set '{}': {}", words.front(), error.what());
  }
  const auto download = [&](const std::vector<std::string>& wanted) {
    std::vector<DataFile> files;
    for (const std::string& name : wanted) {
      // First, so that an archive is refused before it is downloaded.
      const DataFormat format = format_of(name, rules);
      files.push_back({repository.get(name), format});
    }
    return files;
  };
  return {.files = download(chosen.files), .valid = download(chosen.valid)};
}

}  // namespace gradatim::data
