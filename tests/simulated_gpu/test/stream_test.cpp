// Memory, the order of work, and the rules of capture.
#include <thread>

#include "counters.h"
#include "test/support.h"

namespace gradatim::simulated_gpu {
namespace {

using testing::ElementsAre;
using Streams = OnGpu;

TEST_F(Streams, KeepDeviceMemoryFromTheHost) {
  const CUdeviceptr address = upload(std::vector{7});
  EXPECT_THAT(download(address, 1), ElementsAre(7));
  EXPECT_DEATH(std::_Exit(*std::bit_cast<volatile int*>(address) * 0), "");
}

TEST_F(Streams, PoisonFreshMemoryLargerThanTheHosts) {
  constexpr std::size_t kBytes = std::size_t{70} << 30;
  const CUdeviceptr address = allocate(kBytes);
  EXPECT_THAT(download(address + kBytes - 4, 1), ElementsAre(-1));
  ok(cuMemFreeAsync(address, stream));
}

TEST_F(Streams, RunNothingUntilTheHostWaits) {
  int& result = pinned_int(0);
  ok(cuMemcpyDtoHAsync(&result, upload(std::vector{7}), 4, stream));
  EXPECT_EQ(result, 0);
  ok(cuStreamSynchronize(stream));
  EXPECT_EQ(result, 7);
}

TEST_F(Streams, ReadPageableMemoryAtOnceAndPinnedMemoryLate) {
  const CUdeviceptr address = allocate(8);
  int pageable = 1;
  int& pinned = pinned_int(1);
  ok(cuMemcpyHtoDAsync(address, &pageable, 4, stream));
  ok(cuMemcpyHtoDAsync(address + 4, &pinned, 4, stream));
  pageable = pinned = 2;
  EXPECT_THAT(download(address, 2), ElementsAre(1, 2));
}

TEST_F(Streams, SeeAnothersWorkOnlyAfterWaitingForItsEvent) {
  const CUdeviceptr address = allocate(4);
  CUstream producer = new_stream();
  CUevent done = new_event();
  ok(cuMemsetD8Async(address, 0, 4, producer));
  ok(cuEventRecord(done, producer));
  EXPECT_THAT(download(address, 1), ElementsAre(-1));
  ok(cuStreamWaitEvent(stream, done, 0));
  EXPECT_THAT(download(address, 1), ElementsAre(0));
}

TEST_F(Streams, WaitForTheLegacyStreamOnlyIfBlocking) {
  const CUdeviceptr address = allocate(4);
  ok(cuMemsetD8Async(address, 0, 4, nullptr));
  EXPECT_THAT(download(address, 1), ElementsAre(-1));
  stream = new_stream(CU_STREAM_DEFAULT);
  EXPECT_THAT(download(address, 1), ElementsAre(0));
}

TEST_F(Streams, FaultOnMemoryThatAnotherHasYetToAllocate) {
  CUdeviceptr address = 0;
  ok(cuMemAllocFromPoolAsync(&address, 4, new_pool(), new_stream()));
  ok(cuMemsetD8Async(address, 0, 4, stream));
  EXPECT_FAULT(CUDA_ERROR_ILLEGAL_ADDRESS, "does not wait for the stream that allocates");
}

TEST_F(Streams, NeedAContextOnTheCallingThread) {
  std::jthread([&] { EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_INVALID_CONTEXT); });
}

class Capturing : public OnGpu {
 protected:
  void begin() { ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); }
  CUresult end() { return cuStreamEndCapture(stream, &graph); }

  CUgraphExec instantiate() {
    CUgraphExec executable = nullptr;
    ok(cuGraphInstantiateWithFlags(&executable, graph, 0));
    ok(cuGraphDestroy(graph));
    return executable;
  }

  CUgraph graph = nullptr;
};

TEST_F(Capturing, RunsWorkAndExternalEventsAtEachLaunch) {
  CUfunction increment = compile("atomicrmw add ptr %out, i32 1 monotonic");
  const CUdeviceptr counter = upload(std::vector{0});
  const std::array events{new_event(), new_event()};
  Counters before;
  gradatim_simulated_counters(&before);
  begin();
  ok(cuEventRecordWithFlags(events[0], stream, CU_EVENT_RECORD_EXTERNAL));
  ok(launch(increment, 1, 1, counter));
  ok(cuEventRecordWithFlags(events[1], stream, CU_EVENT_RECORD_EXTERNAL));
  ok(end());
  CUgraphExec executable = instantiate();
  ok(cuGraphLaunch(executable, stream));
  ok(cuGraphLaunch(executable, stream));
  ok(cuGraphExecDestroy(executable));

  float milliseconds = -1;
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, events[0], events[1]), CUDA_ERROR_NOT_READY);
  EXPECT_THAT(download(counter, 1), ElementsAre(2));
  ok(cuEventElapsedTime(&milliseconds, events[0], events[1]));
  EXPECT_GE(milliseconds, 0);
  Counters after;
  gradatim_simulated_counters(&after);
  EXPECT_EQ(after.graph_launches - before.graph_launches, 2);
  EXPECT_EQ(after.kernel_launches, before.kernel_launches);
}

TEST_F(Capturing, ForbidsAllocatingFreeingWaitingAndLoading) {
  CUdeviceptr address = allocate(4);
  CUmemoryPool pool = new_pool();
  CUmodule module = nullptr;
  const std::string cubin = link_kernel(kernel_ir("")).cubin;
  const auto expect_forbidden = [&](const auto& call) {
    begin();
    EXPECT_EQ(call(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  };
  expect_forbidden([&] { return cuMemAlloc(&address, 4); });
  expect_forbidden([&] { return cuMemAllocFromPoolAsync(&address, 4, pool, stream); });
  expect_forbidden([&] { return cuMemFreeAsync(address, stream); });
  expect_forbidden([&] { return cuStreamSynchronize(stream); });
  expect_forbidden([&] { return cuModuleLoadData(&module, cubin.data()); });
  expect_forbidden([&] { return cuMemcpyHtoDAsync(address, cubin.data(), 4, stream); });
}

TEST_F(Capturing, TakesInAnotherStreamOnlyIfItJoinsBack) {
  const CUdeviceptr address = allocate(4);
  CUstream side = new_stream();
  CUevent event = new_event();
  const auto fork = [&] {
    begin();
    ok(cuEventRecord(event, stream));
    ok(cuStreamWaitEvent(side, event, 0));
    ok(cuMemsetD8Async(address, 0, 4, side));
  };
  fork();
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  fork();
  ok(cuEventRecord(event, side));
  ok(cuStreamWaitEvent(stream, event, 0));
  ok(end());
  ok(cuGraphLaunch(instantiate(), stream));
  EXPECT_THAT(download(address, 1), ElementsAre(0));
}

}  // namespace
}  // namespace gradatim::simulated_gpu
