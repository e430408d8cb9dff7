#include "trainer/loop/run_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "data/splits.h"

namespace gradatim::trainer {
namespace {

using Files = std::vector<data::DataFile>;
using Sources = std::vector<data::Source>;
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
bool is_run_output(const path& entry, const path& output) {
  const auto is_run = [&](const path& folder) {
    std::error_code unreadable;
    const auto has = [&](const char* name) { return exists(folder / name, unreadable); };
    return is_same_file(folder, output) ||
           (has("metrics.jsonl") && (has(".lock") || has("report.html")));
  };
  static const std::regex kWritten(
      R"((best(\.next|-earlier-\d+)?|checkpoints|model(-step-\d+)?|tensorboard|metrics\.jsonl|report\.html|)"
      R"((trace|trainer)\.json)(\.[0-9-]+\.tmp|\.partial)?)");
  return entry.extension() == ".gstep" || is_run(entry) ||
         (std::regex_match(entry.filename().string(), kWritten) &&
          is_run(absolute(entry).parent_path()));
}

// Links and other spellings of a path lead to the same file. Only files of one size are compared.
Files without(Files files, const Files& unwanted) {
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
  return files;
}

// A file that several items of a list name is read once.
void add_new(Files& files, const Files& more) {
  std::ranges::move(without(more, files), std::back_inserter(files));
}

Files files_of(const Sources& sources) {
  Files files;
  for (const data::Source& source : sources) add_new(files, source.files);
  return files;
}

// A folder that has splits stands for its validation files, or else its test files.
Files held_out_files_of(const Sources& sources) {
  Files files;
  for (const data::Source& source : sources) {
    const data::Splits splits =
        source.folder ? data::find_splits(*source.folder, source.files) : data::Splits();
    add_new(files, !splits.valid.empty()  ? splits.valid
                   : !splits.test.empty() ? splits.test
                                          : source.files);
  }
  return files;
}

std::string name_files(const Files& files) {
  return files.front().path.string() +
         (files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : "");
}

data::Dataset read_for(const Learner& learner, data::Corpus& corpus, data::Part part) {
  data::Dataset dataset(corpus, learner.batching(), part);
  dataset.check_vocabulary(learner.config().vocab_size);
  return dataset;
}

}  // namespace

RunData::RunData(const Settings& settings, const hub::ModelSource& source, const RunState& state)
    : source_(source),
      now_(state.started),
      rules_(rules_of(state)),
      columns_{settings.data.prompt, settings.data.completion, settings.data.text,
               settings.data.messages},
      hold_out_{settings.data.eval_fraction.value_or(0),
                static_cast<std::uint64_t>(settings.train.seed)},
      saved_length_(length_of(state)),
      train_name_(settings.data.train.string()),
      eval_name_(settings.data.eval.string()) {
  if (hold_out_.fraction > 0 && !eval_name_.empty())
    fail("data.eval and data.eval_fraction each give the held-out data; leave one out");
  if (train_name_.empty() && eval_name_.empty()) fail("no data was given; add data.train=FILE");
  choose_files(settings);
  data::check_one_kind(train_name_, train_files_);
  data::check_one_kind(eval_name_, eval_files_);
  const auto is_text = [](const Files& files) {
    return files.empty() || files.front().format == data::DataFormat::plain_text;
  };
  if (columns_.any() && is_text(train_files_) && is_text(eval_files_)) {
    fail(
        "{} is named as plain text, which has no columns for the keys to name; leave them out, or "
        "end its name in .jsonl, .csv or .tsv",
        name_files(train_files_.empty() ? eval_files_ : train_files_));
  }
  if (rules_ == data::Rules::first && (train_files_.size() > 1 || !is_text(train_files_))) {
    notes_.emplace_back(
        "Reading the data as when the run began: all of its files, and no field such as weight, "
        "label or system. A new run honours those");
  }
}

void RunData::choose_files(const Settings& settings) {
  const auto find = [&](const std::string& list, data::Use use) {
    const auto is_output = [&](const path& entry) { return is_run_output(entry, settings.output); };
    Sources sources;
    for (const std::string& item : data::split_list(list))
      sources.push_back(data::find_source(item, use, is_output, rules_));
    return sources;
  };
  const bool is_eval_given = !eval_name_.empty() || hold_out_.fraction > 0;
  const Sources train =
      find(train_name_, is_eval_given ? data::Use::train : data::Use::train_and_eval);
  const Sources eval = find(eval_name_, data::Use::eval);
  train_files_ = files_of(train);
  eval_files_ = files_of(eval);
  if (rules_ == data::Rules::first) return;
  if (train.empty()) {
    const std::size_t listed = eval_files_.size();
    eval_files_ = held_out_files_of(eval);
    if (eval_files_.size() < listed) notes_.push_back("Evaluating on " + name_files(eval_files_));
  } else if (train_name_ == eval_name_ && train.size() == 1 && !train.front().folder &&
             train_files_.front().path == eval_files_.front().path) {
    // To name one file for both is to ask for the loss on the training data.
    notes_.emplace_back("data.eval is the training data, so its loss is not a held-out one");
  } else {
    separate(train, eval);
  }
}

// Takes the evaluation files, and those whose names hold them out, from the training files.
void RunData::separate(const Sources& train, const Sources& eval) {
  const Files all = std::exchange(train_files_, {});
  if (without(all, eval_files_).empty()) eval_files_ = held_out_files_of(eval);
  Files valid;
  for (const data::Source& source : train) {
    add_new(valid, source.valid);
    const Files rest = without(source.files, eval_files_);
    if (!source.folder || rest.empty()) {
      add_new(train_files_, rest);
      continue;
    }
    const data::Splits splits = data::find_splits(*source.folder, rest);
    // Held-out files do not stand in for training files that data.eval took.
    if (splits.is_all_held_out && !data::find_splits(*source.folder, source.files).is_all_held_out)
      continue;
    add_new(train_files_, splits.train);
    add_new(valid, splits.valid);
  }
  if (train_files_.empty()) {
    fail(
        "all the training data of {} is also in data.eval, which is never trained on; hold out "
        "other data, or leave data.eval out",
        train_name_);
  }
  valid = without(valid, train_files_);
  if (!has_eval() && !valid.empty()) {
    eval_files_ = valid;
    eval_name_ = name_files(eval_files_);
    notes_.push_back("Evaluating on " + eval_name_);
  }
  if (const Files held_out = without(all, train_files_); !held_out.empty())
    notes_.push_back("Held out from training: " + name_files(held_out));
}

data::Corpus RunData::corpus(const std::string& name, const Files& files) const {
  return {name, files, data::Encoder(source_.for_text(), now_, rules_), columns_, hold_out_};
}

data::Corpus& RunData::main_corpus() {
  if (!main_corpus_) {
    main_corpus_.emplace(train_files_.empty() ? corpus(eval_name_, eval_files_)
                                              : corpus(train_name_, train_files_));
  }
  return *main_corpus_;
}

Settings RunData::with_length(Settings settings) {
  if (!settings.data.length) settings.data.length = saved_length_;
  if (settings.data.length) return settings;
  const std::int64_t limit = source_.read_config().max_positions;
  settings.data.length = std::min(kDefaultLength, limit);
  const Files& files = train_files_.empty() ? eval_files_ : train_files_;
  if (limit <= kDefaultLength || files.front().format == data::DataFormat::plain_text)
    return settings;
  settings.data.length = main_corpus().fitting_length(kDefaultLength, limit);
  if (settings.data.length > kDefaultLength) {
    notes_.push_back(fmt::format("Using data.length={}, since the usual {} would cut the examples",
                                 *settings.data.length, kDefaultLength));
  }
  return settings;
}

data::Dataset RunData::read_main(const Learner& learner, data::Part part) {
  data::Dataset dataset = read_for(learner, main_corpus(), part);
  if (part == data::Part::all || ++parts_read_ == 2) main_corpus_.reset();
  return dataset;
}

data::Dataset RunData::read_train(const Learner& learner) {
  return read_main(learner, hold_out_.fraction > 0 ? data::Part::train : data::Part::all);
}

data::Dataset RunData::read_eval(const Learner& learner) {
  if (hold_out_.fraction > 0) return read_main(learner, data::Part::held_out);
  if (train_files_.empty()) return read_main(learner, data::Part::all);
  data::Corpus held_out = corpus(eval_name_, eval_files_);
  return read_for(learner, held_out, data::Part::all);
}

}  // namespace gradatim::trainer
