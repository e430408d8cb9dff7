// Where a step runs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradatim {

// Naming a device touches no driver: a missing one is an error only when a step compiles for it.
class Device {
 public:
  enum class Kind : std::uint8_t { cpu, cuda };

  // The CPU.
  constexpr Device() = default;
  static constexpr Device cpu() { return {}; }
  // An NVIDIA GPU, numbered as CUDA_VISIBLE_DEVICES lists them.
  static Device cuda(int index = 0);
  // An NVIDIA GPU that need not be there. A step can be prepared for it and report its plan, which
  // is that of any card, but cannot run.
  static constexpr Device cuda_for_planning() { return {Kind::cuda, kAbsent}; }
  // "cpu", "cuda" or "cuda:1".
  static Device parse(std::string_view name);

  Kind kind() const { return kind_; }
  int index() const { return index_; }
  bool is_for_planning() const { return index_ == kAbsent; }
  bool operator==(const Device&) const = default;

 private:
  static constexpr int kAbsent = -1;

  constexpr Device(Kind kind, int index) : kind_(kind), index_(index) {}

  Kind kind_ = Kind::cpu;
  int index_ = 0;
};

// "cpu" or "cuda:0".
std::string to_string(Device device);

// The NVIDIA GPUs that the driver sees: 0 if there is no driver. It starts none of them.
int count_gpus();

struct DeviceInfo {
  std::string name;
  std::int64_t total_bytes = 0;
  // What neither this process nor any other has taken.
  std::int64_t free_bytes = 0;
};

// Of a GPU. Throws, with the remedy, if it cannot be used.
DeviceInfo device_info(Device device);

}  // namespace gradatim
