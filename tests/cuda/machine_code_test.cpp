// The machine code that ptxas makes, which the simulated GPU never runs. runtime/cubin.h describes
// the hazard that these tests look for.
#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include <cstdlib>
#include <cstring>

#include "backends/cuda/runtime/cubin.h"
#include "base/files.h"
#include "cells.h"
#include "support/errors.h"
#include "support/scratch.h"

namespace gradatim {
namespace {

class GpuMachineCode : public ScratchTest {
 protected:
  static constexpr std::size_t kInstructionBytes = 16;

  void SetUp() override {
    if (!std::filesystem::exists(GRADATIM_PTXAS)) GTEST_SKIP() << "it needs ptxas";
    ScratchTest::SetUp();
  }

  // As relocatable code, which is what the driver's linker asks for. It is scheduled differently.
  std::string assemble(std::string_view ptx, int capability) const {
    const std::filesystem::path cubin = folder / "kernel.cubin";
    const std::string command = "'" GRADATIM_PTXAS "' -c -arch=sm_" + std::to_string(capability) +
                                " '" + put("kernel.ptx", ptx).string() + "' -o '" + cubin.string() +
                                "'";
    // NOLINTNEXTLINE(bugprone-command-processor): the command holds no text from outside.
    EXPECT_EQ(std::system(command.c_str()), 0);
    return read_file(cubin);
  }

  static int field(const std::string& cubin, std::size_t instruction, int first_bit, int bits) {
    std::uint32_t word = 0;
    std::memcpy(&word, &cubin.at(instruction + (first_bit / 32 * 4)), sizeof word);
    return static_cast<int>(word >> (first_bit % 32) & ((1U << bits) - 1));
  }
  static int stall(const std::string& cubin, std::size_t at) { return field(cubin, at, 105, 4); }

  // The offset of each `CS2R Rn, SRZ`.
  static std::vector<std::size_t> zeroings(const std::string& cubin) {
    std::vector<std::size_t> found;
    for (std::size_t at = 0; at + kInstructionBytes <= cubin.size(); at += kInstructionBytes) {
      if (field(cubin, at, 0, 12) == 0x805 && field(cubin, at, 64, 24) == 0x01ff00)
        found.push_back(at);
    }
    return found;
  }

  // Whether a guarded instruction writes a register whose zero is still on its way.
  static bool has_hazard(const std::string& cubin) {
    constexpr int kAlways = 7;
    for (const std::size_t zeroing : zeroings(cubin)) {
      int cycles = stall(cubin, zeroing);
      for (std::size_t at = zeroing + kInstructionBytes; cycles < 7; at += kInstructionBytes) {
        if (field(cubin, at, 12, 4) != kAlways &&
            field(cubin, at, 16, 8) / 2 == field(cubin, zeroing, 16, 8) / 2)
          return true;
        cycles += stall(cubin, at);
      }
    }
    return false;
  }

  // Its counter starts at zero.
  static constexpr std::string_view kLoop = R"(.version 8.0
    .target sm_80
    .address_size 64
    .visible .entry k(.param .u64 p) {
      .reg .b64 %p, %i, %thread;
      .reg .pred %more;
      cvt.u64.u32 %thread, %tid.x;
      ld.param.u64 %p, [p];
      mov.b64 %i, 0;
    again:
      .pragma "nounroll";
      add.s64 %i, %i, %p;
      xor.b64 %i, %i, 0x100000005;
      setp.lt.u64 %more, %i, %thread;
      @%more bra again;
      st.global.b64 [%p], %i;
      ret;
    })";
};

TEST_F(GpuMachineCode, TheRepairChangesOnlyTheStallsOfZeroings) {
  for (const int capability : {80, 86, 89, 90}) {
    const std::string original = assemble(kLoop, capability);
    std::string expected = original;
    for (const std::size_t at : zeroings(original)) {
      char& control = expected[at + 13];
      if (stall(original, at) < 7) control = static_cast<char>((control & ~0x1e) | 7 << 1);
    }
    ASSERT_TRUE(expected != original) << "nothing to repair for sm_" << capability;
    std::string repaired = original;
    cuda::stall_after_zeroing(repaired, capability);
    EXPECT_TRUE(repaired == expected) << "for sm_" << capability;
  }
}

TEST_F(GpuMachineCode, TheRepairLeavesLaterCardsAloneAndRefusesHalfAFile) {
  const std::string original = assemble(kLoop, 100);
  std::string cubin = original;
  cuda::stall_after_zeroing(cubin, 100);
  EXPECT_TRUE(cubin == original);
  cubin.resize(cubin.size() / 2);
  EXPECT_THAT([&] { cuda::stall_after_zeroing(cubin, 90); }, fails_with("cut short"));
}

// Half of the threads are idle in its pointwise work, and still preload.
TEST_F(GpuMachineCode, TheIdleThreadsOfAScanNeedNoRepair) {
  const std::vector<Tensor> weights{evaluate(randn({128, 512})), evaluate(randn({128, 512})),
                                    evaluate(randn({512}))};
  const Tensor x = evaluate(randn({3, 2, 128}));
  auto step = compile([&] { return grad(cells::lstm(weights, {x}), weights); },
                      {.device = Device::cuda_for_planning()});
  step.prepare();
  const std::string all = step.ir("ptx");
  int scans = 0;
  for (std::size_t start = all.find(".version "); start != std::string::npos;) {
    const std::size_t end = all.find(".version ", start + 1);
    const std::string ptx = all.substr(start, end - start);
    start = end;
    if (ptx.find(".entry scan_") == std::string::npos) continue;
    ++scans;
    EXPECT_FALSE(has_hazard(assemble(ptx, 90)));
  }
  EXPECT_EQ(scans, 2);
}

}  // namespace
}  // namespace gradatim
