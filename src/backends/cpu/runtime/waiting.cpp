#include "backends/cpu/runtime/waiting.h"

#include <algorithm>
#include <cctype>
#include <limits>

#include "base/os.h"
#include "base/threads.h"

namespace gradatim::cpu {
namespace {

// With a processor for each thread, and with too few.
struct Spins {
  std::int64_t usual, crowded;
};

// The counts are those of GNU's OpenMP, which also reads the variable only once.
Spins spins_of_policy() {
  std::string policy = os::environment("OMP_WAIT_POLICY").value_or("");
  std::erase_if(policy, [](unsigned char c) { return std::isspace(c) != 0; });
  std::ranges::transform(policy, policy.begin(), [](unsigned char c) { return std::tolower(c); });
  if (policy == "passive") return {0, 0};
  if (policy == "active") return {std::numeric_limits<std::int64_t>::max(), 1000};
  return {300'000, 100};
}

// In all the programs that this process is running.
std::atomic<int> competing_threads = 0;

}  // namespace

WaitPolicy::WaitPolicy(int threads) : threads_(threads) {
  static const Spins kSpins = spins_of_policy();
  static const auto kProcessors = static_cast<int>(usable_processors().count());
  spins_ = (competing_threads += threads) > kProcessors ? kSpins.crowded : kSpins.usual;
}

WaitPolicy::~WaitPolicy() { competing_threads -= threads_; }

}  // namespace gradatim::cpu
