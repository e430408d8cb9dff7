#include "backends/cuda/runtime/cubin.h"

#include <elf.h>

#include <cstdint>
#include <cstring>

#include "base/error.h"

namespace gradatim::cuda {
namespace {

// The fields that the repair needs, of an instruction for sm_80 to sm_90.
struct MachineInstruction {
  static constexpr int kStallShift = 41;

  bool is_zeroing() const {
    constexpr std::uint64_t kCs2r = 0x805;
    constexpr std::uint64_t kSrz = 0xff;
    return (low & 0xfff) == kCs2r && (high >> 8 & 0xff) == kSrz;
  }
  std::uint64_t stall() const { return high >> kStallShift & 0xf; }

  std::uint64_t low;
  std::uint64_t high;
};

// What ptxas leaves between a CS2R and an integer instruction that reads it, if nothing else writes
// the register. It leaves 6 on sm_80.
constexpr std::uint64_t kZeroingCycles = 7;

template <class T>
T read_from_cubin(const std::string& cubin, std::uint64_t offset) {
  if (offset > cubin.size() || cubin.size() - offset < sizeof(T))
    fail("internal error: the driver's cubin of {} bytes is cut short", cubin.size());
  T value;
  std::memcpy(&value, cubin.data() + offset, sizeof value);
  return value;
}

}  // namespace

void stall_after_zeroing(std::string& cubin, int capability) {
  if (capability < 80 || capability > 90 || !cubin.starts_with(ELFMAG)) return;
  const auto header = read_from_cubin<Elf64_Ehdr>(cubin, 0);
  for (std::uint64_t i = 0; i < header.e_shnum; ++i) {
    const auto section =
        read_from_cubin<Elf64_Shdr>(cubin, header.e_shoff + i * header.e_shentsize);
    if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_EXECINSTR) == 0) continue;
    const std::uint64_t end = section.sh_offset + section.sh_size;
    for (std::uint64_t at = section.sh_offset; at < end; at += sizeof(MachineInstruction)) {
      auto instruction = read_from_cubin<MachineInstruction>(cubin, at);
      if (!instruction.is_zeroing() || instruction.stall() >= kZeroingCycles) continue;
      instruction.high += (kZeroingCycles - instruction.stall()) << MachineInstruction::kStallShift;
      std::memcpy(cubin.data() + at, &instruction, sizeof instruction);
    }
  }
}

}  // namespace gradatim::cuda
