#pragma once

#include <gradatim/device.h>

#include <map>
#include <mutex>

namespace gradatim::cuda {

// The one T of a device, which `make` allocates on first use. It is never destroyed, since static
// objects may use a device at exit.
template <class T>
T& per_device(Device device, const auto& make) {
  static std::mutex mutex;
  static auto& instances = *new std::map<int, T*>;
  const std::scoped_lock lock(mutex);
  T*& instance = instances[device.index()];
  if (instance == nullptr) instance = make();
  return *instance;
}

}  // namespace gradatim::cuda
