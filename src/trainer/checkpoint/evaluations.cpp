#include "trainer/checkpoint/evaluations.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace gradatim::trainer {

std::string describe(const Evaluation& evaluation) {
  return fmt::format("loss {:.4f}, perplexity {:.4g}, token accuracy {:.1f}%", evaluation.loss,
                     std::exp(evaluation.loss), 100 * evaluation.token_accuracy);
}

bool Evaluations::add(const Evaluation& evaluation) {
  if (evaluation.step == 0) {
    initial = evaluation;
    return false;
  }
  latest = evaluation;
  const bool is_best = evaluation.loss < (best ? best->loss : INFINITY);
  if (is_best) best = evaluation;
  since_best = is_best ? 0 : since_best + 1;
  return is_best;
}

void to_json(nlohmann::json& json, const Evaluation& evaluation) {
  json = {{"step", evaluation.step},
          {"loss", evaluation.loss},
          {"token_accuracy", evaluation.token_accuracy}};
}

void from_json(const nlohmann::json& json, Evaluation& evaluation) {
  // A loss that is not finite is written as null.
  const nlohmann::json& loss = json.at("loss");
  evaluation = {json.at("step"), loss.is_null() ? NAN : loss.get<double>(),
                json.at("token_accuracy")};
}

void to_json(nlohmann::json& json, const Evaluations& evaluations) {
  json = {{"data_hash", evaluations.data_hash}, {"since_best", evaluations.since_best}};
  if (evaluations.initial) json["initial"] = *evaluations.initial;
  if (evaluations.best) json["best"] = *evaluations.best;
  if (evaluations.latest) json["latest"] = *evaluations.latest;
}

void from_json(const nlohmann::json& json, Evaluations& evaluations) {
  const auto find = [&](const char* key) {
    return json.contains(key) ? std::optional(json[key].get<Evaluation>()) : std::nullopt;
  };
  evaluations = {json.at("data_hash"), find("initial"), find("best"), find("latest"),
                 json.at("since_best")};
}

}  // namespace gradatim::trainer
