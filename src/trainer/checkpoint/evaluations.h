// What a run remembers of its held-out loss.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace gradatim::trainer {

// Means over every target token of the data. The loss need not be finite.
struct Evaluation {
  // 0 is before training.
  std::int64_t step = 0;
  double loss = 0;
  // The fraction of those tokens that the model finds likeliest.
  double token_accuracy = 0;
};

// "loss 0.6931, perplexity 2, token accuracy 75.0%".
std::string describe(const Evaluation& evaluation);

struct Evaluations {
  // Returns whether it is a new best: of a trained model, and below every such loss so far.
  bool add(const Evaluation& evaluation);

  // Of the tokenized sequences. Losses on other data are not comparable.
  std::string data_hash;
  std::optional<Evaluation> initial, best, latest;
  std::int64_t since_best = 0;
};

void to_json(nlohmann::json& json, const Evaluation& evaluation);
void from_json(const nlohmann::json& json, Evaluation& evaluation);
void to_json(nlohmann::json& json, const Evaluations& evaluations);
void from_json(const nlohmann::json& json, Evaluations& evaluations);

}  // namespace gradatim::trainer
