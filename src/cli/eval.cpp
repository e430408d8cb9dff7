#include "cli/eval.h"

#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/commands.h"
#include "trainer/loop/evaluation.h"

namespace gradatim::cli {

void eval(const trainer::Settings& settings, bool as_json) {
  require_model(settings);
  if (settings.data.eval.empty() && settings.data.train.empty())
    fail("no data was given; add data.eval=FILE");
  hint_at_unused_gpu(settings);
  const auto [figures, data] =
      trainer::evaluate_model(settings, [](const std::string& text) { std::cerr << text << '\n'; });
  const nlohmann::ordered_json json = {{"version", 1},
                                       {"loss", figures.loss},
                                       {"perplexity", std::exp(figures.loss)},
                                       {"token_accuracy", figures.token_accuracy},
                                       {"tokens", data.targets},
                                       {"sequences", data.sequences}};
  std::cout << (as_json ? json.dump(2) : describe(figures)) << '\n';
}

}  // namespace gradatim::cli
