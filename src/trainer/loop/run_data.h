#pragma once

#include "data/dataset.h"
#include "data/sources.h"
#include "trainer/checkpoint/run_state.h"
#include "trainer/loop/learner.h"

namespace gradatim::trainer {

// The setting under which a run's state has its data::Rules.
inline constexpr const char* kDataRulesSetting = "the rules for reading data";

// The files that a run learns from and is evaluated on. No file is both, and none is a run's
// output.
class RunData {
 public:
  // `state` is that of the checkpoint, if the run resumes. It lists and downloads files, and reads
  // none. With no data.train, there is only the evaluation data.
  RunData(const Settings& settings, const hub::ModelSource& source, const RunState& state = {});

  data::Rules rules() const { return rules_; }
  bool has_eval() const { return !eval_files_.empty() || hold_out_.fraction > 0; }
  // For the user: what was decided about the files.
  const std::vector<std::string>& notes() const { return notes_; }

  // The settings with data.length: as given, or the checkpoint's, or one that fits the examples.
  Settings with_length(Settings settings);

  // Each of these may be called once, in either order.
  data::Dataset read_train(const Learner& learner);
  data::Dataset read_eval(const Learner& learner);

 private:
  void choose_files(const Settings& settings);
  void separate(const std::vector<data::Source>& train, const std::vector<data::Source>& eval);
  data::Corpus corpus(const std::string& name, const std::vector<data::DataFile>& files) const;
  // Of the training files, or with none, of the evaluation files.
  data::Corpus& main_corpus();
  data::Dataset read_main(const Learner& learner, data::Part part);

  hub::ModelSource source_;
  std::time_t now_;
  data::Rules rules_;
  data::Columns columns_;
  data::HoldOut hold_out_;
  std::optional<std::int64_t> saved_length_;
  std::string train_name_, eval_name_;
  std::vector<data::DataFile> train_files_, eval_files_;
  std::vector<std::string> notes_;
  // Its files are read once, and may be pipes, so it is kept until all of its parts are read.
  std::optional<data::Corpus> main_corpus_;
  int parts_read_ = 0;
};

}  // namespace gradatim::trainer
