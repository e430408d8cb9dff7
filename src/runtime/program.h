// A finished program: a list of tasks over memory whose every address was planned.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace gradatim::runtime {

class Task;

class Program {
 public:
  Program(std::vector<std::unique_ptr<Task>> tasks, std::int64_t arena_bytes, int threads);
  Program(Program&&) noexcept;
  ~Program();

  std::int64_t arena_bytes() const { return arena_bytes_; }
  // For all threads together.
  std::int64_t scratch_bytes() const { return scratch_per_thread_ * threads_; }
  std::int64_t workspace_bytes() const { return arena_bytes() + scratch_bytes(); }

  // Inputs and outputs are dense. An input that is stored to overlaps no other, and nothing else
  // is written. The workspace is aligned to kAlignment, and need not be kept between runs. An
  // index out of range throws an Error before any input changes. Safe to call from several threads
  // and inside an OpenMP region; the results do not depend on how many threads OpenMP grants.
  void run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs,
           std::byte* workspace) const;

 private:
  std::vector<std::unique_ptr<Task>> tasks_;
  std::int64_t arena_bytes_;
  std::int64_t scratch_per_thread_ = 0;
  int threads_;
};

// What OpenMP, the affinity mask and the cgroup quota allow.
int default_threads();

}  // namespace gradatim::runtime
