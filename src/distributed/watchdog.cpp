#include "distributed/watchdog.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

namespace gradatim::distributed {
namespace {

constexpr double kSecondsBetweenLooks = 0.1;

}  // namespace

void report_stall(std::string_view who, double seconds, std::string_view doing) {
  fmt::println(stderr,
               "gradatim: {} has waited {} s for the others, while {}: one has stalled or died. "
               "Ending the job; if it is only slow, raise the timeout",
               who, seconds, doing);
}

void end_job(std::string_view cause) {
  fmt::println(stderr, "gradatim: {}. Ending the job", cause);
  std::_Exit(1);
}

Watchdog::Watchdog(double seconds, std::string doing, Check check)
    : thread_([seconds, doing = std::move(doing), check = std::move(check),
               ended = ended_.get_future()] {
        // Looks are counted, not timed, so the time for which a job is suspended does not count.
        double left = seconds;
        while (left > 0) {
          const std::chrono::duration<double> pause(std::min(left, kSecondsBetweenLooks));
          if (ended.wait_for(pause) == std::future_status::ready) return;
          if (const auto cause = check ? check() : std::nullopt) end_job(*cause);
          left -= pause.count();
        }
        report_stall("a rank", seconds, doing);
        std::_Exit(1);
      }) {}

Watchdog::~Watchdog() {
  ended_.set_value();
  thread_.join();
}

}  // namespace gradatim::distributed
