#include "device/settings.h"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <initializer_list>
#include <string_view>

#include "device/failure.h"

namespace gradatim::simulated_gpu {
namespace {

std::string variable(std::string_view name, const char* otherwise) {
  const char* value = std::getenv(fmt::format("GRADATIM_SIMULATED_{}", name).c_str());
  return value == nullptr || *value == '\0' ? otherwise : value;
}

struct Unit {
  std::string_view suffix;
  double factor;
};

double quantity(std::string_view name, const char* otherwise,
                std::initializer_list<Unit> units = {{"", 1}}) {
  const std::string text = variable(name, otherwise);
  double number = 0;
  const auto [rest, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (error == std::errc() && number >= 0) {
    for (const Unit& unit : units) {
      if (rest == unit.suffix) return number * unit.factor;
    }
  }
  refuse(CUDA_ERROR_INVALID_VALUE, "GRADATIM_SIMULATED_{} is '{}'; set it to a value such as {}",
         name, text, otherwise);
}

std::uint64_t byte_count(std::string_view name, const char* otherwise) {
  return static_cast<std::uint64_t>(
      quantity(name, otherwise, {{"", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}}));
}

Settings read_settings() {
  const auto capability = static_cast<int>(std::lround(10 * quantity("CAPABILITY", "9.0")));
  Settings read{.cards = static_cast<int>(quantity("CARDS", "1")),
                .memory = byte_count("MEMORY", "80GiB"),
                .memory_taken = byte_count("MEMORY_TAKEN", "0GiB"),
                .capability_major = capability / 10,
                .capability_minor = capability % 10,
                .driver_version = static_cast<int>(quantity("DRIVER", "13000")),
                .run_ptxas = quantity("PTXAS", "0") != 0,
                .dump_folder = variable("DUMP", ""),
                .counters_file = variable("COUNTERS", "")};
  require(read.memory_taken <= read.memory, CUDA_ERROR_INVALID_VALUE,
          "GRADATIM_SIMULATED_MEMORY_TAKEN is more than the card's memory");
  return read;
}

}  // namespace

const Settings& settings() {
  // Never destroyed: a static object's destructor may still call the driver.
  static const Settings& read = *new Settings(read_settings());
  return read;
}

}  // namespace gradatim::simulated_gpu
