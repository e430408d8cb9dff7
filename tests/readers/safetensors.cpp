#include <algorithm>

#include "export/safetensors_header.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gradatim;
  std::span<const std::byte> rest = std::as_bytes(std::span(data, size));
  const auto read = [&](std::span<std::byte> to) {
    require(to.size() <= rest.size());
    std::ranges::copy(rest.first(to.size()), to.begin());
    rest = rest.subspan(to.size());
  };
  const auto header = attempt([&] { return safetensors::read_header(read, std::ssize(rest)); });
  if (!header) return 0;

  for (const auto& [name, entry] : header->entries) {
    require(0 <= entry.begin && entry.begin <= entry.end && entry.end <= std::ssize(rest));
    if (!entry.dtype) continue;
    require(safetensors::TensorInfo{name, *entry.dtype, entry.shape}.size_in_bytes() ==
            static_cast<std::size_t>(entry.end - entry.begin));
  }
  return 0;
}
