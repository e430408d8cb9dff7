// Schedules of made-up tasks, on more threads than there may be cores.
#include <gmock/gmock.h>
#include <omp.h>

#include <atomic>
#include <deque>
#include <thread>

#include "backends/cpu/runtime/loop_tasks.h"
#include "backends/cpu/runtime/program.h"
#include "backends/cpu/scheduler.h"
#include "oracle/dice.h"
#include "support/errors.h"

namespace gradatim::cpu {
namespace {

using testing::ElementsAre;

class MadeUpTask final : public Task {
 public:
  MadeUpTask(int parts, std::function<void(int)> work, bool is_collective)
      : parts_(parts), work_(std::move(work)), is_collective_(is_collective) {}

  int parts() const override { return parts_; }
  bool is_collective() const override { return is_collective_; }
  void run(const Frame& /*frame*/, int part) const override { work_(part); }

 private:
  int parts_;
  std::function<void(int)> work_;
  bool is_collective_;
};

struct MadeUpList {
  void add(std::unique_ptr<Task> task, const std::vector<int>& predecessors, double seconds) {
    tasks.push_back(std::move(task));
    graph.work.push_back({.seconds = seconds});
    graph.predecessors.insert(graph.predecessors.end(), predecessors.begin(), predecessors.end());
    graph.list_starts.push_back(static_cast<int>(graph.predecessors.size()));
  }

  void add(int parts, const std::vector<int>& predecessors, std::function<void(int)> work = {},
           bool is_collective = false, double seconds = 1e-4) {
    add(std::make_unique<MadeUpTask>(parts, std::move(work), is_collective), predecessors, seconds);
  }

  Schedule schedule(int threads) { return make_schedule(std::move(tasks), graph, threads); }

  Tasks tasks;
  TaskGraph graph;
};

void run(const Program& program) { program.run({}, {}, Storage(kAlignment), {}); }

TEST(Schedule, PutsIndependentWorkBetweenATaskAndItsReader) {
  MadeUpList list;
  list.add(4, {});
  list.add(4, {0});
  list.add(4, {});
  list.add(4, {2});
  const Schedule schedule = list.schedule(4);
  EXPECT_THAT(schedule.order, ElementsAre(0, 2, 1, 3));
  EXPECT_EQ(assess(schedule, list.graph.work, 4).barriers, 0);
}

TEST(Schedule, CountsTheBarriersAndTheSerialWorkOfAChain) {
  MadeUpList list;
  list.add(4, {});
  for (const int parts : {1, 1, 2, 8}) list.add(parts, {static_cast<int>(list.tasks.size()) - 1});
  const Teamwork teamwork = assess(list.schedule(4), list.graph.work, 4);
  EXPECT_EQ(teamwork.barriers, 3);
  EXPECT_DOUBLE_EQ(teamwork.serial_share(), 0.6);
}

TEST(Schedule, RunsChainsSideBySide) {
  MadeUpList list;
  for (int chain = 0; chain < 4; ++chain) {
    list.add(1, {});
    list.add(1, {2 * chain});
  }
  const Schedule schedule = list.schedule(4);
  std::vector<int> threads;
  for (const Job& job : schedule.jobs) threads.push_back(job.first_thread);
  EXPECT_THAT(threads, ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(assess(schedule, list.graph.work, 4).serial_share(), 0);
}

TEST(Schedule, DoesNotWaitEarlyForOtherRanks) {
  MadeUpList list;
  list.add(1, {}, {}, /*is_collective=*/true);
  list.add(4, {});
  list.add(4, {1});
  list.add(4, {2});
  list.add(1, {0}, {}, /*is_collective=*/true);
  EXPECT_EQ(list.schedule(4).order.back(), 4);
}

// Each task counts its parts as they end, and checks those of the tasks that it waits for.
class RandomTasks {
 public:
  explicit RandomTasks(int seed) : dice_(seed) {}

  // `rounds` is how often the list runs in one run of the program.
  Schedule make(int count, int threads, int rounds = 1) {
    MadeUpList list;
    std::vector<Count*> counts;
    for (int task = 0; task < count; ++task) {
      std::vector<int> earlier;
      std::vector<const Count*> awaited;
      for (int edges = task == 0 ? 0 : dice_.below(3); edges > 0; --edges) {
        earlier.push_back(task - 1 - dice_.below(std::min(task, 6)));
        awaited.push_back(counts[earlier.back()]);
      }
      if (rounds < 9 && dice_.below(25) == 0) {
        const std::size_t first = counts_.size();
        Schedule body = make(5, threads, 3 * rounds);
        std::ranges::copy(awaited, std::back_inserter(counts_[first].awaited));
        counts.push_back(&counts_[first]);
        list.add(make_scan_task({.schedule = std::move(body)}, 3, false), earlier, 1e-4);
        continue;
      }
      const bool is_collective = dice_.below(15) == 0;
      const int parts = is_collective || dice_.below(2) == 0 ? 1 : 1 + dice_.below(3 * threads);
      Count& own = *counts.emplace_back(&counts_.emplace_back(parts, rounds, awaited));
      list.add(
          parts, earlier, [this, &own, is_collective](int part) { run(own, part, is_collective); },
          is_collective, dice_.below(2) == 0 ? 1e-7 : 1e-4);
    }
    return list.schedule(threads);
  }

  // Returns the number of faults in the latest run.
  int finish_run() {
    for (Count& count : counts_) {
      if (count.ended.exchange(0) != count.parts * count.rounds) ++faults_;
      if (count.sum.exchange(0) != count.rounds * count.parts * (count.parts - 1) / 2) ++faults_;
    }
    return faults_.exchange(0);
  }

 private:
  struct Count {
    int parts, rounds;
    std::vector<const Count*> awaited;
    std::atomic<int> ended = 0, sum = 0;
  };

  void run(Count& own, int part, bool is_collective) {
    const int round = own.ended / own.parts;
    for (const Count* other : own.awaited) {
      const int rounds = ceil_div((round + 1) * other->rounds, own.rounds);
      if (other->ended < rounds * other->parts) ++faults_;
    }
    if (is_collective && omp_get_thread_num() != 0) ++faults_;
    // Lets another thread in, if they take turns on a core.
    if ((part + round) % 5 == 0) std::this_thread::yield();
    own.sum += part;
    ++own.ended;
  }

  oracle::Dice dice_;
  std::deque<Count> counts_;
  std::atomic<int> faults_ = 0;
};

TEST(Team, RunsEachPartOnceAfterAllThatItWaitsFor) {
  for (int seed = 0; seed < 12; ++seed) {
    RandomTasks tasks(seed);
    const Program program({.schedule = tasks.make(80, std::array{2, 3, 16}[seed % 3])});
    for (int repeat = 0; repeat < 3; ++repeat) {
      run(program);
      ASSERT_EQ(tasks.finish_run(), 0) << "seed " << seed;
    }
  }
}

TEST(Team, LeavesALateThreadsPartsToOthers) {
  // Its first part ends only after all the others, some of which are offered to the same thread.
  std::atomic<int> ended = 0;
  MadeUpList list;
  list.add(8, {}, [&](int part) {
    while (part == 0 && omp_get_num_threads() > 1 && ended < 7) std::this_thread::yield();
    ++ended;
  });
  run(Program({.schedule = list.schedule(2)}));
  EXPECT_EQ(ended, 8);
}

TEST(Team, ReportsTheEarliestFailureAndStillMakesItsExchanges) {
  std::atomic<bool> has_later_failed = false;
  std::atomic<int> stores = 0;
  std::atomic<int> exchanges = 0;
  MadeUpList list;
  list.add(4, {}, [&](int part) {
    if (part == 0) return;
    while (part == 1 && omp_get_num_threads() > 1 && !has_later_failed) std::this_thread::yield();
    has_later_failed = true;
    throw Error("part " + std::to_string(part));
  });
  list.add(4, {0}, [&](int /*part*/) { ++stores; });
  list.add(1, {0}, [&](int /*part*/) { ++exchanges; }, /*is_collective=*/true);
  const Program program({.schedule = list.schedule(4)});
  EXPECT_THAT([&] { run(program); }, fails_with("part 1"));
  EXPECT_EQ(stores, 0);
  EXPECT_EQ(exchanges, 1);
}

}  // namespace
}  // namespace gradatim::cpu
