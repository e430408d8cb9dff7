#pragma once

#include <gradatim/gradatim.h>

#include "support/scratch.h"
#include "support/tensors.h"

namespace gradatim {

class StepFileTest : public ScratchTest {
 protected:
  // What a file with this function as its only entry point loads as.
  ExportedStep through_file(auto&& function, auto&&... args) {
    ExportedStep step;
    step.add("main", function, args...);
    step.save(path);
    return load(path);
  }

  const std::filesystem::path path = folder / "step.gstep";
};

inline std::vector<std::string> names_of(const std::vector<TensorSpec>& specs) {
  std::vector<std::string> names;
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  return names;
}

}  // namespace gradatim
