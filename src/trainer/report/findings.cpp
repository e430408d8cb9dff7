#include "trainer/report/findings.h"

#include <fmt/format.h>

namespace gradatim::trainer {

Findings Findings::of(const Evaluations& evaluations, const std::optional<Evaluation>& kept,
                      const std::filesystem::path& folder) {
  const bool is_kept = kept && (!evaluations.best || kept->loss <= evaluations.best->loss);
  Findings findings{.best = is_kept ? kept : evaluations.best};
  if (!findings.best || !evaluations.latest) return findings;
  const Evaluation& best = *findings.best;
  // A NaN is worse too.
  if (const Evaluation& latest = *evaluations.latest; !(latest.loss <= best.loss)) {
    if (is_kept) findings.better_model = folder;
    findings.warnings.push_back(fmt::format(
        "The held-out loss is {:.4f} at step {}, worse than its best, {:.4f} at step {}; {}",
        latest.loss, latest.step, best.loss, best.step,
        is_kept ? "the best model is in " + folder.string() : "that model was not kept"));
  }
  if (const auto& initial = evaluations.initial; initial && initial->loss < best.loss) {
    findings.warnings.push_back(fmt::format(
        "The held-out loss was lowest before training, at {:.4f}; try a lower optimizer.lr, or "
        "evaluate sooner with train.eval_every",
        initial->loss));
  }
  return findings;
}

}  // namespace gradatim::trainer
