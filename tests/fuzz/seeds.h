#pragma once

#include <gtest/gtest.h>

#include "base/os.h"

namespace gradatim::oracle {

// GRADATIM_FUZZ_COUNT consecutive ones, from GRADATIM_FUZZ_SEED. A slow test takes one in `fewer`.
inline auto seeds(std::uint64_t fewer = 1) {
  const auto setting = [](const char* name, std::uint64_t fallback) -> std::uint64_t {
    const std::optional<std::string> text = os::environment(name);
    return text ? std::stoull(*text) : fallback;
  };
  const std::uint64_t first = setting("GRADATIM_FUZZ_SEED", 0);
  return testing::Range(first, first + setting("GRADATIM_FUZZ_COUNT", 300) / fewer);
}

}  // namespace gradatim::oracle
