// Each planted bug is caught, and its correct twin runs.
#include <numeric>

#include "test/support.h"

namespace gradatim::simulated_gpu {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Kernel = OnGpu;

const std::string kBarrier = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)\n";
const std::string kShared = "@tile = internal addrspace(3) global [64 x i32] undef, align 4";

std::vector<int> count_to(int count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// out[tid] = tid ^ 63, by way of shared memory.
CUfunction reverse_through_shared(const std::string& barrier) {
  return compile(R"(
    %own = getelementptr i32, ptr addrspace(3) @tile, i32 %tid
    store i32 %tid, ptr addrspace(3) %own
    )" + barrier + R"(
    %partner = xor i32 %tid, 63
    %other = getelementptr i32, ptr addrspace(3) @tile, i32 %partner
    %x = load i32, ptr addrspace(3) %other
    %to = getelementptr i32, ptr %out, i32 %tid
    store i32 %x, ptr %to)",
                 kShared);
}

// Each thread copies 16 bytes.
CUfunction vector_copy() {
  return compile(R"(
    %size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
    %first = mul i32 %block, %size
    %i = add i32 %first, %tid
    %from = getelementptr <4 x i32>, ptr %in, i32 %i
    %to = getelementptr <4 x i32>, ptr %out, i32 %i
    %x = load <4 x i32>, ptr %from, align 16
    store <4 x i32> %x, ptr %to, align 16)");
}

// Threads below n add their partner's index to their own. The others exit.
CUfunction add_partner() {
  return compile(R"(
    %limit = trunc i64 %n to i32
    %active = icmp ult i32 %tid, %limit
    br i1 %active, label %work, label %done
  work:
    %x = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %tid, i32 31, i32 31)
    call void @llvm.nvvm.bar.warp.sync(i32 -1)
    %sum = add i32 %x, %tid
    %to = getelementptr i32, ptr %out, i32 %tid
    store i32 %sum, ptr %to
    br label %done
  done:)");
}

TEST_F(Kernel, ExchangesThroughSharedMemoryAtABarrier) {
  const CUdeviceptr out = allocate(256);
  ok(launch(reverse_through_shared(kBarrier), 1, 64, out));
  const std::vector<int> ascending = count_to(64);
  EXPECT_EQ(download(out, 64), std::vector(ascending.rbegin(), ascending.rend()));
}

TEST_F(Kernel, FaultsOnAMissingBarrier) {
  ok(launch(reverse_through_shared(""), 1, 64, allocate(256)));
  EXPECT_FAULT(CUDA_ERROR_LAUNCH_FAILED, "kernel k: a race");
}

TEST_F(Kernel, FaultsOnARaceBetweenTheBlocksOfALargeGrid) {
  ok(launch(compile("store i32 %block, ptr %out"), 1000, 256, allocate(4)));
  EXPECT_FAULT(CUDA_ERROR_LAUNCH_FAILED, "a race: byte 0");
}

TEST_F(Kernel, RunsEachThreadOfALargeGridOnce) {
  const CUdeviceptr counter = upload(std::vector{0});
  ok(launch(compile("atomicrmw add ptr %out, i32 1 monotonic"), 100, 256, counter));
  EXPECT_THAT(download(counter, 1), ElementsAre(25600));
}

TEST_F(Kernel, CopiesAlignedVectorsInBounds) {
  const std::vector<int> values = count_to(100 * 256 * 4);
  const CUdeviceptr out = allocate(values.size() * 4);
  ok(launch(vector_copy(), 100, 256, out, upload(values)));
  EXPECT_EQ(download(out, values.size()), values);
}

TEST_F(Kernel, FaultsOnAnOverrun) {
  ok(launch(vector_copy(), 1, 4, allocate(60), allocate(64)));
  EXPECT_FAULT(CUDA_ERROR_ILLEGAL_ADDRESS,
               "kernel k: thread 3 .* a store of 16 bytes at offset 48 .* is out of bounds");
}

TEST_F(Kernel, FaultsOnAnOverrunOfSharedMemory) {
  ok(launch(reverse_through_shared(kBarrier), 1, 65, allocate(260)));
  EXPECT_FAULT(CUDA_ERROR_ILLEGAL_ADDRESS, "offset 256 of the shared variable 'tile'");
}

TEST_F(Kernel, FaultsOnAMisalignedLoad) {
  ok(launch(vector_copy(), 1, 1, allocate(16), allocate(32) + 4));
  EXPECT_FAULT(CUDA_ERROR_MISALIGNED_ADDRESS, "a load of 16 bytes .* is not aligned to 16");
}

TEST_F(Kernel, FaultsOnHostMemory) {
  alignas(16) const std::array<int, 4> host{};
  ok(launch(vector_copy(), 1, 1, allocate(16), reinterpret_cast<CUdeviceptr>(host.data())));
  EXPECT_FAULT(CUDA_ERROR_ILLEGAL_ADDRESS, "is not in device memory");
}

TEST_F(Kernel, FaultsOnFreedMemoryAndStaysFailed) {
  const CUdeviceptr in = allocate(16);
  ok(cuMemFreeAsync(in, stream));
  ok(launch(vector_copy(), 1, 1, allocate(16), in));
  const auto fail_twice = [&] {
    EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  };
  EXPECT_IN_NEW_PROCESS(fail_twice(), "is in freed memory");
}

TEST_F(Kernel, ShufflesWithinAWarp) {
  const CUdeviceptr out = allocate(128);
  ok(launch(add_partner(), 1, 64, out, 0, 32));
  EXPECT_THAT(download(out, 32), Each(31));
}

TEST_F(Kernel, FaultsOnAShuffleWithALaneThatHasExited) {
  ok(launch(add_partner(), 1, 32, allocate(128), 0, 31));
  EXPECT_FAULT(CUDA_ERROR_LAUNCH_FAILED, "thread 0 waits at shuffle 0, but thread 31 has exited");
}

TEST_F(Kernel, PoisonsSharedMemoryForEachBlock) {
  CUfunction kernel = compile(R"(
    %x = load i32, ptr addrspace(3) @tile
    store i32 7, ptr addrspace(3) @tile
    %to = getelementptr i32, ptr %out, i32 %block
    store i32 %x, ptr %to)",
                              kShared);
  const CUdeviceptr out = upload(std::vector{0, 0});
  ok(launch(kernel, 2, 1, out));
  EXPECT_THAT(download(out, 2), Each(-1));
}

TEST_F(Kernel, KeepsTablesAndLocalArraysAcrossABarrier) {
  CUfunction kernel = compile(R"(
    %array = alloca [2 x i32]
    %slot = getelementptr i32, ptr %array, i32 %block
    call void @look_up(ptr %slot, i32 %tid)
    )" + kBarrier + R"(
    %to = getelementptr i32, ptr %out, i32 %tid
    call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %slot, i64 4, i1 false))",
                              R"(
    @table = internal addrspace(4) constant [3 x i32] [i32 5, i32 6, i32 7]
    define internal void @look_up(ptr %to, i32 %i) {
      %from = getelementptr i32, ptr addrspacecast (ptr addrspace(4) @table to ptr), i32 %i
      %x = load i32, ptr %from
      store i32 %x, ptr %to
      ret void
    })");
  const CUdeviceptr out = allocate(12);
  ok(launch(kernel, 1, 3, out));
  EXPECT_THAT(download(out, 3), ElementsAre(5, 6, 7));
}

TEST_F(Kernel, RoundsAsACardDoes) {
  CUfunction kernel = compile(R"(
    %x = load float, ptr %in
    %fused = call float @llvm.fmuladd.f32(float %x, float %x, float -1.0)
    %narrow = fptrunc float %x to bfloat
    %wide = fpext bfloat %narrow to float
    %one = insertelement <2 x float> poison, float %fused, i32 0
    %both = insertelement <2 x float> %one, float %wide, i32 1
    store <2 x float> %both, ptr %out)");
  const CUdeviceptr out = allocate(8);
  ok(launch(kernel, 1, 1, out, upload(std::vector{1 + 0x1p-13F})));
  EXPECT_THAT(download<float>(out, 2), ElementsAre(0x1p-12F + 0x1p-26F, 1));
}

TEST_F(Kernel, RefusesABlockBeyondItsBound) {
  EXPECT_EQ(launch(compile(""), 1, 257, 0), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Kernel, RefusesWhatIsNotSimulated) {
  const auto log = [](const std::string& body, const std::string& globals = "") {
    const Linked linked = link_kernel(kernel_ir(body, globals));
    EXPECT_EQ(linked.result, CUDA_ERROR_INVALID_PTX);
    return linked.log;
  };
  EXPECT_THAT(log("atomicrmw fadd ptr %out, float 1.0 monotonic"), HasSubstr("floating-point"));
  EXPECT_THAT(log("call i32 @llvm.nvvm.read.ptx.sreg.tid.y()"), HasSubstr("tid.y is not"));
  EXPECT_THAT(log("call void @f()", "declare void @f()"), HasSubstr("f is not simulated"));
  EXPECT_THAT(log(R"(%x = load float, ptr %in
                     %y = call float @llvm.sin.f32(float %x)
                     store float %y, ptr %out)"),
              HasSubstr("sinf is not simulated"));
}

TEST_F(Kernel, RefusesADamagedCubin) {
  std::string cubin = link_kernel(kernel_ir("")).cubin;
  cubin.back() ^= 1;
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, cubin.data()), CUDA_ERROR_INVALID_IMAGE);
}

}  // namespace
}  // namespace gradatim::simulated_gpu
