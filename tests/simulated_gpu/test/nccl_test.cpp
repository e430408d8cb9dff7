// The stand-in for NCCL, with a thread and a card for each of two ranks.
#include <nccl.h>

#include <functional>
#include <thread>

#include "test/support.h"

namespace gradatim::simulated_gpu {
namespace {

using testing::ElementsAre;

struct Rank {
  Rank(int number, int card) : number(number) {
    CUcontext context = nullptr;
    ok(cuDevicePrimaryCtxRetain(&context, card));
    ok(cuCtxSetCurrent(context));
    compute = new_stream();
    exchange = new_stream();
    own = allocate(sizeof(int));
    all = allocate(2 * sizeof(int));
  }

  void produce() const {
    const int value = 10 + number;
    ok(cuMemcpyHtoDAsync(own, &value, sizeof(value), compute));
  }
  ncclResult_t gather(std::size_t count = 1) const {
    return ncclAllGather(std::bit_cast<void*>(own), std::bit_cast<void*>(all), count, ncclInt32,
                         communicator, exchange);
  }
  std::array<int, 2> consume() const {
    std::array<int, 2> values{};
    ok(cuMemcpyDtoHAsync(values.data(), all, sizeof(values), compute));
    return values;
  }
  static void order(CUstream first, CUstream second) {
    CUevent event = new_event();
    ok(cuEventRecord(event, first));
    ok(cuStreamWaitEvent(second, event, 0));
  }
  CUgraphExec capture_gather() const {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    ok(cuStreamBeginCapture(exchange, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    ok(gather());
    ok(cuStreamEndCapture(exchange, &graph));
    ok(cuGraphInstantiateWithFlags(&executable, graph, 0));
    ok(cuGraphDestroy(graph));
    return executable;
  }

  int number;
  CUstream compute, exchange;
  CUdeviceptr own, all;
  ncclComm_t communicator = nullptr;
};

void on_two_ranks(const std::function<void(const Rank&)>& work, int cards = 2) {
  setenv("GRADATIM_SIMULATED_CARDS", "2", 1);
  ok(cuInit(0));
  ncclUniqueId id{};
  ok(ncclGetUniqueId(&id));
  const auto run = [&](int number) {
    Rank rank(number, number % cards);
    EXPECT_EQ(ncclCommInitRank(&rank.communicator, 2, id, number),
              cards == 2 ? ncclSuccess : ncclInvalidUsage);
    work(rank);
  };
  const std::jthread second(run, 1);
  run(0);
}

TEST(Nccl, GathersBetweenItsWaits) {
  const auto work = [](const Rank& rank) {
    rank.produce();
    Rank::order(rank.compute, rank.exchange);
    ok(rank.gather());
    Rank::order(rank.exchange, rank.compute);
    EXPECT_THAT(rank.consume(), ElementsAre(10, 11));
    ok(ncclCommDestroy(rank.communicator));
  };
  EXPECT_IN_NEW_PROCESS(on_two_ranks(work), "^$");
}

TEST(Nccl, ShowsAMissingWaitBeforeAnExchange) {
  const auto work = [](const Rank& rank) {
    rank.produce();
    ok(rank.gather());
    Rank::order(rank.exchange, rank.compute);
    EXPECT_THAT(rank.consume(), ElementsAre(10, -1));
  };
  EXPECT_IN_NEW_PROCESS(on_two_ranks(work), "^$");
}

TEST(Nccl, ShowsAMissingWaitAfterAnExchange) {
  const auto work = [](const Rank& rank) {
    rank.produce();
    Rank::order(rank.compute, rank.exchange);
    ok(rank.gather());
    EXPECT_THAT(rank.consume(), ElementsAre(-1, -1));
  };
  EXPECT_IN_NEW_PROCESS(on_two_ranks(work), "^$");
}

TEST(Nccl, FaultsUnlessRanksMakeTheSameCallInTheSameCapture) {
  const auto with = [](const std::function<void(const Rank&)>& queue) {
    on_two_ranks([&](const Rank& rank) {
      queue(rank);
      // The first to find the fault breaks the driver for both.
      if (cuStreamSynchronize(rank.exchange) != CUDA_ERROR_LAUNCH_FAILED) std::_Exit(1);
    });
  };
  const auto other_counts = [](const Rank& rank) { ok(rank.gather(rank.number)); };
  const auto one_captures = [](const Rank& rank) {
    rank.number == 0 ? ok(rank.gather()) : ok(cuGraphLaunch(rank.capture_gather(), rank.exchange));
  };
  const auto other_captures = [](const Rank& rank) {
    const std::array graphs{rank.capture_gather(), rank.capture_gather()};
    ok(cuGraphLaunch(graphs[rank.number], rank.exchange));
  };
  EXPECT_IN_NEW_PROCESS(with(other_counts), "counts or data types differ");
  EXPECT_IN_NEW_PROCESS(with(one_captures), "only one of them has captured it");
  EXPECT_IN_NEW_PROCESS(with(other_captures), "different captures");
}

TEST(Nccl, RefusesWhatItsHeaderForbids) {
  const auto work = [](const Rank& rank) {
    auto* all = std::bit_cast<int*>(rank.all);
    const auto send_to = [&](int peer) {
      return ncclSend(all, 1, ncclInt32, peer, rank.communicator, rank.exchange);
    };
    EXPECT_EQ(send_to(2), ncclInvalidArgument);
    EXPECT_EQ(send_to(rank.number), ncclInvalidUsage);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
    EXPECT_EQ(
        ncclAllGather(all + 1 - rank.number, all, 1, ncclInt32, rank.communicator, rank.exchange),
        ncclInvalidArgument);
    CUgraphExec graph = rank.capture_gather();
    EXPECT_EQ(ncclCommDestroy(rank.communicator), ncclInvalidUsage);
    ok(cuGraphExecDestroy(graph));
    ok(ncclCommDestroy(rank.communicator));
    EXPECT_EQ(rank.gather(), ncclInvalidArgument);
  };
  EXPECT_IN_NEW_PROCESS(on_two_ranks(work), "a graph or queued work still uses it");
  EXPECT_IN_NEW_PROCESS(on_two_ranks([](const Rank&) {}, /*cards=*/1), "on the same GPU");
}

}  // namespace
}  // namespace gradatim::simulated_gpu
