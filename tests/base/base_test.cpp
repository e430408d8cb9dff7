#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <cmath>
#include <limits>
#include <ostream>

#include "base/dtype.h"
#include "base/files.h"
#include "base/float_mode.h"
#include "base/half.h"
#include "base/hash.h"
#include "base/os.h"
#include "base/shape.h"
#include "base/storage.h"
#include "support/errors.h"

namespace gradatim {
namespace {

namespace fs = std::filesystem;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct HalfFormat {
  int fraction_bits;
  int bias;
  std::uint16_t infinity;
  float (*widen)(std::uint16_t);
  std::uint16_t (*narrow)(float);

  // From the definition of the format, taking the bits of infinity for one more number.
  double value(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
    return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  }
};

constexpr std::array<HalfFormat, 2> kHalfFormats = {
    {{10, 15, 0x7c00, f16_to_f32, f32_to_f16}, {7, 127, 0x7f80, bf16_to_f32, f32_to_bf16}}};

TEST(Half, EveryFiniteValueConvertsExactly) {
  for (const HalfFormat& format : kHalfFormats) {
    for (std::uint16_t bits = 0; bits < format.infinity; ++bits) {
      const float value = format.widen(bits);
      ASSERT_EQ(value, format.value(bits));
      ASSERT_EQ(format.widen(bits | 0x8000), -value);
      ASSERT_EQ(format.narrow(value), bits);
      ASSERT_EQ(format.narrow(-value), bits | 0x8000);
    }
  }
}

TEST(Half, EveryMidpointRoundsToEvenAndItsNeighboursToNearest) {
  for (const HalfFormat& format : kHalfFormats) {
    for (std::uint16_t bits = 0; bits < format.infinity; ++bits) {
      const auto middle = static_cast<float>((format.value(bits) + format.value(bits + 1)) / 2);
      ASSERT_EQ(format.narrow(std::nextafter(middle, 0.0F)), bits);
      ASSERT_EQ(format.narrow(middle), bits + (bits & 1));
      ASSERT_EQ(format.narrow(std::nextafter(middle, kInfinity)), bits + 1);
    }
  }
}

TEST(Half, KeepsInfinitiesAndNaNs) {
  for (const HalfFormat& format : kHalfFormats) {
    EXPECT_EQ(format.widen(format.infinity), kInfinity);
    EXPECT_EQ(format.widen(format.narrow(-kInfinity)), -kInfinity);
    EXPECT_EQ(format.narrow(std::numeric_limits<float>::max()), format.infinity);
    EXPECT_TRUE(std::isnan(format.widen(format.infinity + 1)));
    // Plain rounding would take these to infinity and to zero.
    for (const std::uint32_t nan : {0x7f80'0001U, 0xffff'ffffU}) {
      EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::bit_cast<float>(nan)))));
    }
  }
}

TEST(DType, NamesReadBack) {
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    const auto dtype = static_cast<DType>(i);
    EXPECT_EQ(parse_dtype(to_string(dtype)), dtype);
  }
  EXPECT_EQ(parse_dtype("float"), std::nullopt);
}

TEST(Shape, HasRowMajorStrides) {
  EXPECT_EQ(contiguous_strides({2, 3, 4}), (Strides{12, 4, 1}));
  EXPECT_EQ(numel({}), 1);
  EXPECT_EQ(numel({2, 0, 4}), 0);
}

TEST(Shape, IsRefusedPastItsLimits) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  EXPECT_NO_THROW(check_shape({kHuge, 256}));
  EXPECT_THAT([] { check_shape({kHuge, 257}); }, fails_with("2^48"));
  EXPECT_THAT([] { check_shape({0, kHuge, kHuge}); }, fails_with("2^48"));
  EXPECT_THAT([] { check_shape({2, -1}); }, fails_with("negative"));
  EXPECT_THAT([] { check_shape(Shape(kMaxRank + 1, 1)); }, fails_with("axes"));
}

TEST(Hasher, KeepsSequencesApart) {
  const auto hash = [](std::string_view first, std::string_view second) {
    Hasher hasher;
    hasher.add(first);
    hasher.add(second);
    return hasher.finish();
  };
  EXPECT_EQ(hash("ab", "c"), hash("ab", "c"));
  EXPECT_NE(hash("ab", "c"), hash("a", "bc"));
  // XXH3-128 of no bytes, as xxHash publishes it.
  EXPECT_EQ(hash_bytes("").hex(), "99aa06d3014798d86001c324468d497f");
}

TEST(Storage, IsAlignedAtAnySize) {
  for (const std::size_t size : {1, 1000, 3 << 20}) {
    const Storage storage(size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(storage.data()) % kAlignment, 0);
    storage.data()[size - 1] = std::byte{1};
  }
}

TEST(Storage, ReportsALackOfMemory) {
  EXPECT_THAT([] { Storage(std::size_t{1} << 60); }, fails_with("out of memory"));
}

TEST(DefaultFloatMode, RestoresTheHostsMode) {
  std::fesetround(FE_UPWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  {
    const DefaultFloatMode mode;
    EXPECT_EQ(std::fegetround(), FE_TONEAREST);
    std::feraiseexcept(FE_DIVBYZERO);
  }
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  EXPECT_EQ(std::fetestexcept(FE_DIVBYZERO), 0);
  std::fesetround(FE_TONEAREST);
}

class Files : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  fs::path folder =
      fs::temp_directory_path() / ("gradatim-files-" + std::to_string(os::process_id()));
  fs::path file = folder / "file";
};

TEST_F(Files, ReadBackWhatWasWritten) {
  for (const std::string& contents : {std::string(), std::string(100'000, '\0') + "\r\n"}) {
    write_file(file, [&](std::ostream& out) { out << contents; });
    EXPECT_EQ(read_file(file), contents);
  }
}

TEST_F(Files, AFailedWriteLeavesWhatWasThere) {
  write_file(file, [](std::ostream& out) { out << "old"; });
  const auto interrupted = [](std::ostream& out) {
    out << "new";
    throw Error("interrupted");
  };
  EXPECT_THROW(write_file(file, interrupted), Error);
  EXPECT_EQ(read_file(file), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Files, ALockHasOneHolderAtATime) {
  const auto refuse = [] { throw Error("it is held"); };
  std::optional<os::FileLock> first(std::in_place, file, refuse);
  EXPECT_THAT([&] { os::FileLock(file, refuse); }, fails_with("it is held"));
  const os::FileLock second(file, [&] { first.reset(); });
  EXPECT_THAT([&] { os::FileLock(file, refuse); }, fails_with("it is held"));
  EXPECT_THAT([&] { os::FileLock(file / "below", refuse); }, fails_with("cannot lock"));
}

TEST_F(Files, ErrorsNameThePath) {
  for (const fs::path& path : {file, folder}) {
    EXPECT_THAT([&] { read_file(path); }, fails_with(path.string()));
  }
  EXPECT_THAT([&] { write_file(file / "below", [](std::ostream&) {}); }, fails_with("below"));
}

}  // namespace
}  // namespace gradatim
