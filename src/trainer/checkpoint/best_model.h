// The folder `best` of a run: the model of the lowest held-out loss so far.
#pragma once

#include "hub/pretrained.h"
#include "trainer/checkpoint/evaluations.h"
#include "trainer/checkpoint/run_folder.h"

namespace gradatim::trainer {

// The folder records its own step and loss, since a killed run may have written it after its last
// checkpoint. When the run resumes, only a better model replaces that one.
class BestModel {
 public:
  // The run's folder must be claimed. What it holds counts only if the run `goes_on` from a
  // checkpoint, with the same held-out data. A folder that no run wrote is an Error.
  BestModel(const RunFolder& run, std::string data_hash, bool goes_on);

  // Of the model in the folder, if that counts.
  const std::optional<Evaluation>& kept() const { return kept_; }
  bool is_beaten_by(const Evaluation& other) const { return !kept_ || other.loss < kept_->loss; }

  // The folder loads at every moment, with all the old weights or all the new. A model there that
  // does not count is first set aside, in the folder that is returned.
  std::optional<std::filesystem::path> replace(hub::ModelFiles files, const Evaluation& evaluation);

 private:
  void move_in() const;

  std::filesystem::path folder_, record_;
  // The next model, once it is whole.
  std::filesystem::path next_;
  std::string data_hash_;
  std::optional<Evaluation> kept_;
};

}  // namespace gradatim::trainer
