// TensorBoard's event files.
#pragma once

#include <filesystem>
#include <fstream>
#include <string_view>

#include "trainer/report/metrics.h"

namespace gradatim::trainer {

// Each process writes a file of its own, so a TensorBoard that is running follows a resumed run.
class EventLog {
 public:
  // Goes on after this step: TensorBoard drops whatever earlier files say of later ones.
  EventLog(const std::filesystem::path& folder, std::int64_t steps_done);

  // Each event is flushed, for whoever follows the run.
  void add(const Metrics& metrics);

 private:
  void write(std::int64_t step, std::string_view contents);

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace gradatim::trainer
