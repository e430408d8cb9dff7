#pragma once

#include <optional>
#include <string>

namespace gradatim::trainer {

// A prompt from the data, and its answers. All are valid UTF-8.
struct Sample {
  std::string prompt, expected;
  // Nothing if the model was not asked then.
  std::optional<std::string> before, after;
};

}  // namespace gradatim::trainer
