#include "counters.h"

#include <fstream>

#include "device/settings.h"
#include "driver/call.h"

using namespace gradatim::simulated_gpu;

namespace {

// Runs when the process exits, after the destructors of the programs that use this library.
[[gnu::destructor]] void write_counters_file() {
  if (state().contexts.empty() || settings().counters_file.empty()) return;
  const Counters& counters = state().counters;
  std::ofstream file(settings().counters_file);
  file << fmt::format(R"({{"device_bytes": {}, "peak_device_bytes": {}, "kernel_launches": {}, )"
                      R"("graph_launches": {}, "captures": {}, "bytes_uploaded": {}, )"
                      R"("bytes_downloaded": {}, "synchronizations": {}}})",
                      counters.device_bytes, counters.peak_device_bytes, counters.kernel_launches,
                      counters.graph_launches, counters.captures, counters.bytes_uploaded,
                      counters.bytes_downloaded, counters.synchronizations)
       << '\n'
       << std::flush;
  if (!file) report(settings().counters_file, "cannot write the counters");
}

}  // namespace

void gradatim_simulated_counters(Counters* counters) {
  const std::scoped_lock lock(state().mutex);
  *counters = state().counters;
}

void gradatim_simulated_reset_peak() {
  const std::scoped_lock lock(state().mutex);
  state().counters.peak_device_bytes = state().counters.device_bytes;
}
