#include "hub/weights.h"

#include <gmock/gmock.h>

#include <chrono>

#include "support/errors.h"
#include "support/scratch.h"

namespace gradatim::hub {
namespace {

class WeightsFile : public ScratchTest {
 protected:
  // One tensor of 8 KiB, which is zero but for its last byte.
  Weights saved(DType dtype, std::byte last) const {
    safetensors::write(file, {{"w", dtype, {4096}}},
                       [&](std::size_t, std::span<std::byte> bytes) { bytes.back() = last; });
    // Earlier than any later write, however coarse the file system's clock is.
    last_write_time(file, last_write_time(file) - std::chrono::hours(1));
    return Weights::find(Repository(folder.string())).value();
  }

  const std::filesystem::path file = folder / kWeightsFile;
};

TEST_F(WeightsFile, AReadFailsOnceItIsRewrittenInPlace) {
  const Weights weights = saved(DType::f16, std::byte{1});
  EXPECT_EQ(weights.read("w").back(), std::byte{1});
  std::fstream(file, std::ios::in | std::ios::out).seekp(-1, std::ios::end).put(2);
  EXPECT_THAT([&] { weights.read("w"); }, fails_with("changed since it was opened"));
}

TEST_F(WeightsFile, TheFingerprintCoversEveryElementAndTheDtype) {
  const Hash whole = saved(DType::f16, std::byte{1}).fingerprint().whole;
  EXPECT_EQ(saved(DType::f16, std::byte{1}).fingerprint().whole, whole);
  EXPECT_NE(saved(DType::f16, std::byte{2}).fingerprint().whole, whole);
  EXPECT_NE(saved(DType::bf16, std::byte{1}).fingerprint().whole, whole);
}

}  // namespace
}  // namespace gradatim::hub
