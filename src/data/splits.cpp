#include "data/splits.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/fields.h"

namespace gradatim::data {
namespace {

namespace fs = std::filesystem;

enum class Split : std::uint8_t { train, valid, test, none };

// Of several in one name, as in "train_val", the first of these counts.
constexpr auto kSplitWords =
    std::to_array<std::pair<std::string_view, Split>>({{"train", Split::train},
                                                       {"training", Split::train},
                                                       {"test", Split::test},
                                                       {"testing", Split::test},
                                                       {"holdout", Split::test},
                                                       {"heldout", Split::test},
                                                       {"valid", Split::valid},
                                                       {"validation", Split::valid},
                                                       {"val", Split::valid},
                                                       {"dev", Split::valid},
                                                       {"eval", Split::valid},
                                                       {"evaluation", Split::valid}});

// A word also counts as in "testset" or "held_out".
Split split_of(const std::vector<std::string>& words) {
  for (const auto& [word, split] : kSplitWords) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      const bool is_in_two = i > 0 && words[i] == "out" && words[i - 1] + "out" == word;
      if (words[i] == word || words[i] == std::string(word) + "set" || is_in_two) return split;
    }
  }
  return Split::none;
}

// By any word of the path, as in "en/wiki.valid.txt" or "test/part-1.jsonl". The outermost counts.
Split split_by_any_word(const fs::path& relative) {
  for (const fs::path& part : relative) {
    if (const Split split = split_of(words_of(part.string())); split != Split::none) return split;
  }
  return Split::none;
}

// By a whole name, as in "valid.txt" or "test-0-of-2.jsonl", but not "the test of time.txt".
Split split_by_name(const fs::path& name) {
  std::vector<std::string> words = words_of(name.string().substr(0, name.string().find('.')));
  std::erase(words, "of");
  return words.size() == 1 ? split_of(words) : Split::none;
}

}  // namespace

Splits find_splits(const fs::path& folder, std::vector<DataFile> files) {
  const bool is_text = files.front().format == DataFormat::plain_text;
  std::vector<Split> splits;
  splits.reserve(files.size());
  for (const DataFile& file : files)
    splits.push_back(split_by_any_word(file.path.lexically_relative(folder)));
  const auto has = [&](Split split) { return std::ranges::count(splits, split) > 0; };

  if (!is_text && has(Split::train) && has(Split::none) &&
      (has(Split::valid) || has(Split::test))) {
    fail(
        "{} holds training and held-out files, and {}, whose name says neither; add 'train' to its "
        "name, move it out, or name a file",
        folder.string(),
        files[std::ranges::find(splits, Split::none) - splits.begin()].path.string());
  }
  // Texts have titles, and sources a folder of tests, so a word among others proves nothing there.
  if (is_text && (!has(Split::train) || has(Split::none))) {
    for (std::size_t i = 0; i < files.size(); ++i) {
      const fs::path relative = files[i].path.lexically_relative(folder);
      splits[i] = relative.has_parent_path() ? Split::none : split_by_name(relative);
    }
  }
  if (!has(Split::train) && !has(Split::none))
    return {.train = std::move(files), .is_all_held_out = true};

  Splits found;
  for (std::size_t i = 0; i < files.size(); ++i) {
    (splits[i] == Split::valid  ? found.valid
     : splits[i] == Split::test ? found.test
                                : found.train)
        .push_back(std::move(files[i]));
  }
  return found;
}

}  // namespace gradatim::data
