#include "export/manifest.h"

#include "target.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gradatim;
  const auto manifest =
      attempt([&] { return gstep::parse_manifest({reinterpret_cast<const char*>(data), size}); });
  if (manifest) require(gstep::parse_manifest(print(*manifest)) == *manifest);
  return 0;
}
