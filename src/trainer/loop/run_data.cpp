#include "trainer/loop/run_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "data/splits.h"

namespace gradatim::trainer {
namespace {

using Files = std::vector<data::DataFile>;
using std::filesystem::path;

const std::string* saved_setting(const RunState& state, std::string_view key) {
  const auto found = std::ranges::find(state.settings, key, &KeyValues::value_type::first);
  return found == state.settings.end() ? nullptr : &found->second;
}

data::Rules rules_of(const RunState& state) {
  if (state.step == 0) return data::Rules::current;
  const std::string* saved = saved_setting(state, kDataRulesSetting);
  return saved == nullptr || *saved == "1" ? data::Rules::first : data::Rules::current;
}

std::optional<std::int64_t> length_of(const RunState& state) {
  Settings saved;
  if (const std::string* length = saved_setting(state, "data.length"))
    set_key(saved, "data.length", *length);
  return saved.data.length;
}

bool is_same_file(const path& a, const path& b) {
  std::error_code no_such_file;
  return equivalent(a, b, no_such_file);
}

// A folder under the data is skipped if a run, this one or another, writes to it. If that is the
// data's own folder, only what a run writes is.
Files list_without_output(const path& root, const path& output, data::Rules rules) {
  const auto is_run = [&](const path& folder) {
    std::error_code unreadable;
    const auto has = [&](const char* name) { return exists(folder / name, unreadable); };
    return is_same_file(folder, output) ||
           (has("metrics.jsonl") && (has(".lock") || has("report.html")));
  };
  static const std::regex kWritten(
      R"((checkpoints|model(-step-\d+)?|metrics\.jsonl|report\.html|(trace|trainer)\.json))"
      R"((\.[0-9-]+\.tmp)?)");
  const bool is_root_a_run = is_run(root);
  const auto is_output = [&](const path& entry) {
    const path name = entry.lexically_relative(root);
    return entry.extension() == ".gstep" || is_run(entry) ||
           (is_root_a_run && std::regex_match(name.string(), kWritten));
  };
  return data::list_data_files(root, is_output, rules);
}

// Links and other spellings of a path lead to the same file. Only files of one size are compared.
void remove_files(Files& files, const Files& unwanted) {
  const auto size_of = [](const path& file) {
    std::error_code is_pipe;
    return file_size(file, is_pipe);
  };
  std::multimap<std::uintmax_t, path> by_size;
  for (const data::DataFile& file : unwanted) by_size.emplace(size_of(file.path), file.path);
  std::erase_if(files, [&](const data::DataFile& file) {
    const auto [begin, end] = by_size.equal_range(size_of(file.path));
    return std::any_of(begin, end,
                       [&](const auto& other) { return is_same_file(file.path, other.second); });
  });
}

std::string name_files(const Files& files) {
  return files.front().path.string() +
         (files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : "");
}

data::Dataset read_for(const Learner& learner, data::Corpus corpus) {
  data::Dataset dataset(std::move(corpus), learner.batching());
  dataset.check_vocabulary(learner.config().vocab_size());
  return dataset;
}

}  // namespace

RunData::RunData(const Settings& settings, const hub::ModelSource& source, const RunState& state)
    : source_(source),
      now_(state.started),
      rules_(rules_of(state)),
      columns_{settings.data.prompt, settings.data.completion, settings.data.text,
               settings.data.messages},
      saved_length_(length_of(state)),
      train_name_(settings.data.train.string()),
      eval_name_(settings.data.eval.string()) {
  choose_files(settings);
  const auto is_text = [](const Files& files) {
    return files.empty() || files.front().format == data::DataFormat::plain_text;
  };
  if (columns_.any() && is_text(train_files_) && is_text(eval_files_)) {
    fail(
        "{} is named as plain text, which has no columns for the keys to name; leave them out, or "
        "end its name in .jsonl, .csv or .tsv",
        name_files(train_files_));
  }
  if (rules_ == data::Rules::first && (train_files_.size() > 1 || !is_text(train_files_))) {
    notes_.emplace_back(
        "Reading the data as when the run began: all of its files, and no field such as weight, "
        "label or system. A new run honours those");
  }
}

void RunData::choose_files(const Settings& settings) {
  const auto list = [&](const path& root) {
    return list_without_output(root, settings.output, rules_);
  };
  train_files_ = list(settings.data.train);
  if (!eval_name_.empty()) eval_files_ = list(settings.data.eval);
  if (rules_ == data::Rules::first) return;
  // To name one file for both is to ask for the loss on the training data.
  if (!is_directory(settings.data.train) && settings.data.train == settings.data.eval) {
    notes_.emplace_back("data.eval is the training data, so its loss is not a held-out one");
    return;
  }

  const Files all = train_files_;
  remove_files(train_files_, eval_files_);
  if (train_files_.empty() && is_directory(settings.data.eval)) {
    // The folder that holds the training data stands for its held-out files.
    const data::Splits splits = data::find_splits(settings.data.eval, eval_files_);
    if (const Files& others = splits.valid.empty() ? splits.test : splits.valid; !others.empty()) {
      eval_files_ = others;
      train_files_ = all;
      remove_files(train_files_, eval_files_);
    }
  }
  const auto refuse_overlap = [&] {
    fail(
        "all the training data of {} is also in data.eval, which is never trained on; hold out "
        "other data, or leave data.eval out",
        train_name_);
  };
  if (train_files_.empty()) refuse_overlap();
  if (is_directory(settings.data.train)) {
    data::Splits splits = data::find_splits(settings.data.train, std::move(train_files_));
    if (splits.is_all_held_out && !data::find_splits(settings.data.train, all).is_all_held_out)
      refuse_overlap();
    train_files_ = std::move(splits.train);
    if (eval_name_.empty() && !splits.valid.empty()) {
      eval_files_ = std::move(splits.valid);
      eval_name_ = name_files(eval_files_);
      notes_.push_back("Evaluating on " + eval_name_);
    }
  }
  Files held_out = all;
  remove_files(held_out, train_files_);
  if (!held_out.empty()) notes_.push_back("Held out from training: " + name_files(held_out));
}

data::Corpus RunData::corpus(const std::string& name, const Files& files) const {
  return {name, files, data::Encoder(source_.for_text(), now_, rules_), columns_};
}

Settings RunData::with_length(Settings settings) {
  if (!settings.data.length) settings.data.length = saved_length_;
  if (settings.data.length) return settings;
  const std::int64_t limit = source_.read_config().max_positions;
  settings.data.length = std::min(kDefaultLength, limit);
  if (limit <= kDefaultLength || train_files_.front().format == data::DataFormat::plain_text)
    return settings;
  measured_.emplace(corpus(train_name_, train_files_));
  settings.data.length = measured_->fitting_length(kDefaultLength, limit);
  if (settings.data.length > kDefaultLength) {
    notes_.push_back(fmt::format("Using data.length={}, since the usual {} would cut the examples",
                                 *settings.data.length, kDefaultLength));
  }
  return settings;
}

data::Dataset RunData::read_train(const Learner& learner) {
  if (!measured_) return read_for(learner, corpus(train_name_, train_files_));
  return read_for(learner, *std::exchange(measured_, std::nullopt));
}

data::Dataset RunData::read_eval(const Learner& learner) const {
  return read_for(learner, corpus(eval_name_, eval_files_));
}

}  // namespace gradatim::trainer
