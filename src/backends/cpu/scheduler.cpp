#include "backends/cpu/scheduler.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace gradatim::cpu {
namespace {

// A task moves ahead of at most so many others, since its operands would leave the caches.
constexpr int kWindow = 64;
// Less work than this is not worth a job of its own.
constexpr double kSmallSeconds = 2e-6;
// Nor is less than this worth waking a thread, if no task has a part for it.
constexpr double kSecondsPerThread = 50e-6;
// Threads that have equal shares of a job end within this much of a share of one another.
constexpr double kSpread = 1.0 / 8;

// A model of when jobs end, if each starts as soon as a thread is free.
class Timeline {
 public:
  explicit Timeline(int threads) : threads_(threads) {}

  // Whether a job that came next could start at once after the first so many: either all threads
  // have waited for those already, or each has had a part of a later job, for long enough.
  bool hides(int after) const {
    if (after <= waited_for_) return true;
    const Entry& awaited = entries_[after - 1];
    return entries_.back().parts - awaited.parts >= threads_ && awaited.all_ended <= now_;
  }

  void wait_for(int after) {
    if (hides(after)) return;
    waited_for_ = after;
    now_ = std::max(now_, entries_[after - 1].all_ended);
  }

  void add(int parts, double seconds) {
    const Entry last = entries_.empty() ? Entry{} : entries_.back();
    const double share = seconds / std::min(parts, threads_);
    const double ended = now_ + (parts < threads_ ? share : share * (1 + kSpread));
    entries_.push_back({last.parts + std::min(parts, threads_), std::max(last.all_ended, ended)});
    now_ += seconds / threads_;
  }

  // The last job, which has one part, takes so much longer.
  void lengthen(double seconds) {
    entries_.back().all_ended += seconds;
    now_ += seconds / threads_;
  }

 private:
  // Of a job and all before it.
  struct Entry {
    std::int64_t parts = 0;
    double all_ended = 0;
  };

  int threads_;
  std::vector<Entry> entries_;
  double now_ = 0;
  int waited_for_ = 0;
};

Job::Kind kind_of(const Task& task, int threads) {
  if (task.needs_team()) return Job::Kind::loop;
  if (task.is_collective()) return Job::Kind::collective;
  return threads > 1 && task.parts() > 1 ? Job::Kind::shared : Job::Kind::serial;
}

// Adds a job that waits for all before it.
Job& add_job(Schedule& schedule, int task, Job::Kind kind) {
  const auto begin = static_cast<int>(schedule.order.size());
  schedule.order.push_back(task);
  const bool has_parts = kind == Job::Kind::shared || kind == Job::Kind::loop;
  return schedule.jobs.emplace_back(Job{.kind = kind,
                                        .begin = begin,
                                        .end = begin + 1,
                                        .parts = has_parts ? schedule.tasks[task]->parts() : 1,
                                        .after = static_cast<int>(schedule.jobs.size())});
}

void add_to_last_job(Schedule& schedule, int task) {
  schedule.order.push_back(task);
  ++schedule.jobs.back().end;
}

bool ends_in_serial_job(const Schedule& schedule) {
  return !schedule.jobs.empty() && schedule.jobs.back().kind == Job::Kind::serial;
}

void keep_in_order(Schedule& schedule) {
  for (int task = 0; task < std::ssize(schedule.tasks); ++task) {
    const Job::Kind kind = kind_of(*schedule.tasks[task], 1);
    if (kind == Job::Kind::serial && ends_in_serial_job(schedule)) {
      add_to_last_job(schedule, task);
    } else {
      add_job(schedule, task, kind);
    }
  }
}

class ListScheduler {
 public:
  ListScheduler(Schedule& schedule, const TaskGraph& graph, int threads)
      : schedule_(schedule), graph_(graph), threads_(threads), timeline_(threads) {
    for (int task = 0; task < std::ssize(schedule.tasks); ++task) {
      nodes_.push_back({.kind = kind_of(*schedule.tasks[task], threads),
                        .seconds = graph.work[task].seconds,
                        .unplaced = static_cast<int>(graph.predecessors_of(task).size())});
    }
    list_successors();
  }

  void run() {
    for (slide_window(); !ready_.empty(); slide_window()) {
      const auto joiner = std::ranges::find_if(ready_, [&](int task) { return joins_last(task); });
      const bool joins = joiner != ready_.end();
      const auto chosen = joins ? joiner : choose();
      const int task = *chosen;
      ready_.erase(chosen);
      if (joins) {
        join_last(task);
      } else {
        start_job(task);
      }
      release_successors(task);
    }
  }

 private:
  struct Node {
    Job::Kind kind;
    double seconds;
    // How many of its predecessors have no job yet, or -1 once it has one itself.
    int unplaced;
    // The first so many jobs hold all its predecessors, and so many all but those in the latest.
    int after = 0;
    int after_others = 0;
  };

  void list_successors() {
    successor_starts_.resize(nodes_.size() + 1);
    for (const int earlier : graph_.predecessors) ++successor_starts_[earlier];
    std::partial_sum(successor_starts_.begin(), successor_starts_.end(), successor_starts_.begin());
    successors_.resize(graph_.predecessors.size());
    for (int task = 0; task < std::ssize(nodes_); ++task) {
      for (const int earlier : graph_.predecessors_of(task))
        successors_[--successor_starts_[earlier]] = task;
    }
  }

  void slide_window() {
    const auto count = static_cast<int>(nodes_.size());
    while (oldest_ < count && nodes_[oldest_].unplaced < 0) ++oldest_;
    for (; window_end_ < std::min(count, oldest_ + kWindow); ++window_end_) {
      if (nodes_[window_end_].unplaced == 0) ready_.push_back(window_end_);
    }
  }

  void release_successors(int task) {
    nodes_[task].unplaced = -1;
    const auto jobs = static_cast<int>(schedule_.jobs.size());
    for (int i = successor_starts_[task]; i < successor_starts_[task + 1]; ++i) {
      const int later = successors_[i];
      Node& node = nodes_[later];
      if (node.after < jobs) node.after_others = std::exchange(node.after, jobs);
      if (--node.unplaced == 0 && later < window_end_)
        ready_.insert(std::ranges::upper_bound(ready_, later), later);
    }
  }

  static bool is_small(const Node& node) {
    return node.kind == Job::Kind::serial && node.seconds < kSmallSeconds;
  }

  // A serial job takes in what could only follow it, and other small tasks while it is small.
  bool joins_last(int task) const {
    const Node& node = nodes_[task];
    if (node.kind != Job::Kind::serial || !ends_in_serial_job(schedule_)) return false;
    const bool follows = node.after == std::ssize(schedule_.jobs);
    if (!follows && !(is_small(node) && last_seconds_ < kSmallSeconds)) return false;
    const int after = follows ? node.after_others : node.after;
    return after <= schedule_.jobs.back().after || timeline_.hides(after);
  }

  void join_last(int task) {
    const Node& node = nodes_[task];
    Job& last = schedule_.jobs.back();
    const bool follows = node.after == std::ssize(schedule_.jobs);
    last.after = std::max(last.after, follows ? node.after_others : node.after);
    add_to_last_job(schedule_, task);
    last_seconds_ += node.seconds;
    timeline_.lengthen(node.seconds);
  }

  // Best is a small task that need not wait, since others wait for it at little cost in cache. Next
  // is the oldest that need not wait, and last the one whose wait is the shortest.
  std::vector<int>::iterator choose() {
    return std::ranges::min_element(ready_, {}, [&](int task) {
      const Node& node = nodes_[task];
      // To wait early for other ranks would hide less of the exchange.
      const bool keeps_place = node.kind == Job::Kind::collective || node.kind == Job::Kind::loop;
      if (keeps_place && task != oldest_) return std::numeric_limits<int>::max();
      if (!timeline_.hides(node.after)) return node.after;
      return is_small(node) ? -1 : 0;
    });
  }

  void start_job(int task) {
    const Node& node = nodes_[task];
    Job& job = add_job(schedule_, task, node.kind);
    if (node.kind != Job::Kind::loop) job.after = node.after;
    if (job.parts < threads_ && node.kind != Job::Kind::collective) {
      // A job that waits stays on the threads that have its operands.
      const bool waits = !timeline_.hides(job.after);
      job.first_thread = waits ? schedule_.jobs[job.after - 1].first_thread : next_thread_;
      next_thread_ = (job.first_thread + job.parts) % threads_;
    }
    timeline_.wait_for(job.after);
    timeline_.add(job.parts, node.seconds);
    if (node.kind == Job::Kind::loop) timeline_.wait_for(job.after + 1);
    last_seconds_ = node.seconds;
  }

  Schedule& schedule_;
  const TaskGraph& graph_;
  int threads_;
  Timeline timeline_;
  std::vector<Node> nodes_;
  std::vector<int> successors_, successor_starts_;
  // The window starts at the oldest task that has no job. Those in it whose predecessors all have
  // one are ready, and are kept in order.
  int oldest_ = 0;
  int window_end_ = 0;
  std::vector<int> ready_;
  double last_seconds_ = 0;
  int next_thread_ = 0;
};

// The most parts that may run at once.
std::int64_t widest(std::span<const Job> jobs) {
  std::vector<std::int64_t> before = {0};
  std::int64_t most = 1;
  for (const Job& job : jobs) {
    before.push_back(before.back() + job.parts);
    most = std::max(most, before.back() - before[job.after]);
  }
  return most;
}

// Two jobs of one part on the same thread follow each other with no wait.
std::int64_t count_barriers(std::span<const Job> jobs, std::span<const Teamwork> work,
                            int threads) {
  Timeline timeline(threads);
  std::int64_t barriers = 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Job& job = jobs[i];
    if (!timeline.hides(job.after)) {
      const Job& awaited = jobs[job.after - 1];
      const bool stays = job.parts + awaited.parts == 2 &&
                         job.first_thread == awaited.first_thread && awaited.after + 1 == job.after;
      if (!stays) ++barriers;
    }
    timeline.wait_for(job.after);
    timeline.add(job.parts, work[i].seconds);
    // Its last round ends in a barrier.
    if (job.kind == Job::Kind::loop) timeline.wait_for(job.after + 1);
  }
  return barriers;
}

// A job with too few parts is serial, unless the jobs beside it keep all threads busy for as long
// as one of its parts takes. Those are the later ones up to the first that waits for it, and the
// earlier ones that also have too few parts.
double sum_serial_seconds(std::span<const Job> jobs, std::span<const Teamwork> work, int threads) {
  const auto count = static_cast<int>(jobs.size());
  std::vector<double> before = {0};
  for (const Teamwork& of_job : work) before.push_back(before.back() + of_job.seconds);
  double serial = 0;
  for (int i = 0, begin = 0, end = 0; i < count; ++i) {
    const Job& job = jobs[i];
    begin = job.parts < threads ? std::max(begin, job.after) : i + 1;
    end = std::max(end, i + 1);
    while (job.kind != Job::Kind::loop && end < count && jobs[end].after <= i) ++end;
    const bool is_serial = job.parts < threads &&
                           (before[end] - before[begin]) / threads < work[i].seconds / job.parts;
    serial += is_serial ? work[i].seconds : work[i].serial_seconds;
  }
  return serial;
}

}  // namespace

void Teamwork::add(const Teamwork& other, std::int64_t times) {
  barriers += times * other.barriers;
  seconds += static_cast<double>(times) * other.seconds;
  serial_seconds += static_cast<double>(times) * other.serial_seconds;
  packed_bytes += times * other.packed_bytes;
}

std::span<const int> TaskGraph::predecessors_of(int task) const {
  return std::span(predecessors)
      .subspan(list_starts[task], list_starts[task + 1] - list_starts[task]);
}

int count_useful_threads(const Tasks& tasks, std::span<const Teamwork> work, int threads) {
  double seconds = 0;
  for (const Teamwork& of_task : work) seconds += of_task.seconds;
  const double useful = std::max<double>(Demands::of(tasks).parts, seconds / kSecondsPerThread);
  return static_cast<int>(std::min<double>(useful, threads));
}

Schedule make_schedule(Tasks tasks, const TaskGraph& graph, int threads) {
  Schedule schedule{.tasks = std::move(tasks)};
  if (threads == 1) {
    keep_in_order(schedule);
  } else {
    ListScheduler(schedule, graph, threads).run();
    schedule.threads = static_cast<int>(std::min<std::int64_t>(threads, widest(schedule.jobs)));
  }
  return schedule;
}

Teamwork assess(const Schedule& schedule, std::span<const Teamwork> work, int threads) {
  std::vector<Teamwork> of_jobs;
  Teamwork total;
  for (const Job& job : schedule.jobs) {
    of_jobs.emplace_back();
    for (const int task : schedule.tasks_of(job)) of_jobs.back().add(work[task]);
    total.add(of_jobs.back());
  }
  if (schedule.threads > 1)
    total.barriers += count_barriers(schedule.jobs, of_jobs, schedule.threads);
  total.serial_seconds = sum_serial_seconds(schedule.jobs, of_jobs, threads);
  return total;
}

}  // namespace gradatim::cpu
