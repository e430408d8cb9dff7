// report.html: one page on a run, which needs no script and no other file.
#pragma once

#include <gradatim/compile.h>

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "trainer/report/findings.h"
#include "trainer/report/history.h"
#include "trainer/report/sample.h"

namespace gradatim::trainer {

struct RunSummary {
  std::string title;
  History history;
  Report report;
  std::optional<Profile> profile;
  std::vector<std::pair<std::string, std::string>> config;
  // Such as "4 cpu devices", if XLA ran the steps. There is then no report and no profile.
  std::string xla_devices;
  // The card's name, if a GPU ran them.
  std::string gpu;

  Findings findings;
  // What became of the data, a sentence on each line. The second is empty if none is held out.
  std::string training_data, held_out_data;
  std::vector<Sample> samples;
  // Where their prompts come from, or why there are none. Empty if none were asked for.
  std::string samples_note;
};

// The file appears whole or not at all. Its size does not grow with the number of steps.
void write_report(const std::filesystem::path& path, const RunSummary& run);

}  // namespace gradatim::trainer
