#include <gradatim/device.h>

#include <charconv>

#include "base/error.h"

namespace gradatim {

Device Device::cuda(int index) {
  if (index < 0) fail("there is no GPU {}: they are numbered from 0", index);
  return {Kind::cuda, index};
}

Device Device::parse(std::string_view name) {
  if (name == "cpu") return cpu();
  if (name == "cuda") return cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    const char* last = std::to_address(name.end());
    int index = 0;
    const auto [end, error] = std::from_chars(name.data() + kPrefix.size(), last, index);
    if (error == std::errc() && end == last) return cuda(index);
  }
  fail("there is no device '{}'; choose cpu, cuda, or cuda:N for one of several GPUs", name);
}

std::string to_string(Device device) {
  if (device.kind() == Device::Kind::cpu) return "cpu";
  return device.is_for_planning() ? "cuda" : "cuda:" + std::to_string(device.index());
}

}  // namespace gradatim
