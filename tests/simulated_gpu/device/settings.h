// The machine that is simulated, from the GRADATIM_SIMULATED_* environment variables.
#pragma once

#include <cstdint>
#include <string>

namespace gradatim::simulated_gpu {

struct Settings {
  int cards;
  std::uint64_t memory;
  // By other processes, on each card.
  std::uint64_t memory_taken;
  int capability_major;
  int capability_minor;
  int driver_version;
  bool run_ptxas;
  // Empty for none.
  std::string dump_folder;
  std::string counters_file;
};

// Reads the variables on the first call, and throws a Refusal if one is malformed.
[[nodiscard]] const Settings& settings();

}  // namespace gradatim::simulated_gpu
