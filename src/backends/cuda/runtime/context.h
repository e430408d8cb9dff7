// One GPU's primary context, which PyTorch and NVIDIA's libraries use too, and our stream on it.
#pragma once

#include <gradatim/device.h>

#include <mutex>

#include "backends/cuda/runtime/driver.h"

namespace gradatim::cuda {

class Context {
 public:
  // Started on first use, and never ended. Throws, with the remedy, if the GPU cannot be used.
  static Context& of(Device device);

  Device device() const { return device_; }
  const std::string& name() const { return name_; }
  // Such as 90 for compute capability 9.0.
  int capability() const { return capability_; }
  DeviceInfo info() const;

  // While one lives, the context is this thread's. That is enough to compile and to make plans.
  class Current {
   public:
    explicit Current(const Context& context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();
  };

  // While one lives, this thread alone may queue work, so a capture holds nobody else's.
  class Queue {
   public:
    explicit Queue(Context& context)
        : lock_(context.mutex_), current_(context), context_(context), stream_(context.stream_) {}

    CUstream stream() const { return stream_; }
    // For captures, which a caller's default stream does not allow.
    CUstream own_stream() const { return context_.own_stream_; }
    // Makes later work on `second` wait for what is on `first` now.
    void order(CUstream first, CUstream second) const;
    void wait() const { succeed(driver().cuStreamSynchronize(stream_), "running its work"); }

   private:
    std::scoped_lock<std::recursive_mutex> lock_;
    Current current_;
    const Context& context_;
    CUstream stream_;
  };

  // While one lives, the queue is a stream of the caller's, in order with the work around it.
  class OnStream {
   public:
    OnStream(Context& context, CUstream stream);
    OnStream(const OnStream&) = delete;
    OnStream& operator=(const OnStream&) = delete;
    ~OnStream();

   private:
    Context& context_;
    Queue outer_;
  };

 private:
  explicit Context(Device device);
  CUresult order(CUstream first, CUstream second) const;

  Device device_;
  std::string name_;
  int capability_;
  CUcontext context_ = nullptr;
  CUstream own_stream_ = nullptr;
  CUevent between_streams_ = nullptr;
  std::recursive_mutex mutex_;
  // Where the queue is now. Guarded by the mutex.
  CUstream stream_ = nullptr;
};

}  // namespace gradatim::cuda
