#include "distributed/watchdog.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

namespace gradatim::distributed {
namespace {

// A timeout may be infinite, but the clock counts in integers.
constexpr double kLongestSeconds = 1e9;

}  // namespace

void report_stall(std::string_view who, double seconds, std::string_view doing) {
  fmt::println(stderr,
               "gradatim: {} has waited {} s for the others, while {}: one has stalled or died. "
               "Ending the job; if it is only slow, raise the timeout",
               who, seconds, doing);
}

Watchdog::Watchdog(double seconds, std::string doing)
    : thread_([seconds, doing = std::move(doing), ended = ended_.get_future()] {
        const std::chrono::duration<double> limit(std::min(seconds, kLongestSeconds));
        if (ended.wait_for(limit) == std::future_status::ready) return;
        report_stall("a rank", seconds, doing);
        std::_Exit(1);
      }) {}

Watchdog::~Watchdog() {
  ended_.set_value();
  thread_.join();
}

}  // namespace gradatim::distributed
