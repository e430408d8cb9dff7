// What the simulator's tests share: a context, device arrays, and kernels from hand-written IR.
#pragma once

#include <cuda.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <source_location>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace gradatim::simulated_gpu {

// For a CUresult or a cublasStatus_t.
inline void ok(int code, std::source_location place = std::source_location::current()) {
  if (code == 0) return;
  throw std::runtime_error(std::string(place.file_name()) + ":" + std::to_string(place.line()) +
                           ": error " + std::to_string(code));
}

inline void enter_context() {
  CUcontext context = nullptr;
  ok(cuInit(0));
  ok(cuDevicePrimaryCtxRetain(&context, 0));
  ok(cuCtxSetCurrent(context));
}

inline CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  ok(cuStreamCreate(&stream, flags));
  return stream;
}

inline CUevent new_event() {
  CUevent event = nullptr;
  ok(cuEventCreate(&event, 0));
  return event;
}

inline CUmemoryPool new_pool() {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemoryPool pool = nullptr;
  ok(cuMemPoolCreate(&pool, &properties));
  return pool;
}

inline CUdeviceptr allocate(std::size_t bytes) {
  CUdeviceptr address = 0;
  ok(cuMemAlloc(&address, bytes));
  return address;
}

inline int& pinned_int(int value) {
  void* memory = nullptr;
  ok(cuMemHostAlloc(&memory, sizeof(int), 0));
  return *static_cast<int*>(memory) = value;
}

// A module with the kernel `k(ptr %out, ptr %in, i64 %n)`, whose body may use %tid and %block.
inline std::string kernel_ir(const std::string& body, const std::string& globals = "") {
  return "target triple = \"nvptx64-nvidia-cuda\"\n" + globals + R"(
    define ptx_kernel void @k(ptr %out, ptr %in, i64 %n) "nvvm.maxntid"="256" {
      %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
    )" + body +
         "\nret void }";
}

struct Linked {
  CUresult result;
  std::string cubin;
  std::string log;
};

inline Linked link_kernel(const std::string& ir, std::string ptx = "") {
  std::istringstream lines(ir);
  for (std::string line; std::getline(lines, line);) ptx += "//ir " + line + "\n";
  std::array<char, 1024> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size())};
  CUlinkState link = nullptr;
  ok(cuLinkCreate(2, options.data(), values.data(), &link));
  ok(cuLinkAddData(link, CU_JIT_INPUT_PTX, ptx.data(), ptx.size() + 1, "k", 0, nullptr, nullptr));
  void* cubin = nullptr;
  std::size_t size = 0;
  Linked linked{cuLinkComplete(link, &cubin, &size)};
  if (cubin != nullptr) linked.cubin.assign(static_cast<const char*>(cubin), size);
  linked.log = log.data();
  ok(cuLinkDestroy(link));
  return linked;
}

inline CUfunction compile(const std::string& body, const std::string& globals = "") {
  const Linked linked = link_kernel(kernel_ir(body, globals));
  ok(linked.result);
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  ok(cuModuleLoadData(&module, linked.cubin.data()));
  ok(cuModuleGetFunction(&function, module, "k"));
  return function;
}

// A fault is final, and settings are read once, so tests of either run in a new process.
#define EXPECT_IN_NEW_PROCESS(statement, message)                              \
  EXPECT_EXIT(                                                                 \
      {                                                                        \
        statement;                                                             \
        std::_Exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS); \
      },                                                                       \
      testing::ExitedWithCode(EXIT_SUCCESS), message)

#define EXPECT_FAULT(code, message) \
  EXPECT_IN_NEW_PROCESS(EXPECT_EQ(cuStreamSynchronize(stream), code), message)

// Each test has a context and a stream. What it leaves queued never runs.
class OnGpu : public testing::Test {
 protected:
  OnGpu() : stream((enter_context(), new_stream())) {}

  template <typename T>
  CUdeviceptr upload(const std::vector<T>& values) {
    const CUdeviceptr address = allocate(values.size() * sizeof(T));
    ok(cuMemcpyHtoDAsync(address, values.data(), values.size() * sizeof(T), stream));
    return address;
  }

  template <typename T = int>
  std::vector<T> download(CUdeviceptr address, std::size_t count) {
    std::vector<T> values(count);
    ok(cuMemcpyDtoHAsync(values.data(), address, count * sizeof(T), stream));
    return values;
  }

  CUresult launch(CUfunction kernel, unsigned blocks, unsigned threads, CUdeviceptr out,
                  CUdeviceptr in = 0, std::int64_t n = 0) {
    std::array<void*, 3> arguments{&out, &in, &n};
    return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments.data(),
                          nullptr);
  }

  CUstream stream;
};

}  // namespace gradatim::simulated_gpu
