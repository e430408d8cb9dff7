// Answers to a few prompts before and after training, for the report.
#pragma once

#include "trainer/loop/run.h"
#include "trainer/report/sample.h"

namespace gradatim::trainer {

// Greedy and short. Answering draws no random number, and leaves the model as it found it.
class Samples {
 public:
  // Picks train.samples prompts, evenly spaced in the held-out data or else in the training data.
  // It takes the earlier answers from the run's state, and tells the user if it cannot make any.
  Samples(Run& run, const Job& job, const Note& tell);

  const std::vector<Sample>& list() const { return samples_; }
  // For the report: where the prompts come from, or why there are none.
  const std::string& note() const { return note_; }

  // The training step must not hold its working memory during these. The first records the answers
  // in the run's state.
  void answer_before();
  void answer_after();

 private:
  struct Prompt {
    std::vector<hub::TokenId> tokens;
    // The most tokens to make.
    std::int64_t limit = 0;
  };

  void pick(const data::Dataset& data);
  std::int64_t positions() const;
  std::int64_t working_bytes() const;
  std::vector<std::string> answers() const;
  std::string text_of(std::span<const hub::TokenId> tokens, hub::SpecialTokens special) const;

  Run& run_;
  Device device_;
  std::optional<hub::Tokenizer> tokenizer_;
  std::vector<Prompt> prompts_;
  std::vector<Sample> samples_;
  std::string note_;
};

}  // namespace gradatim::trainer
