// The one way to run a graph: find or compile its program, bind its inputs, run, and commit.
#pragma once

#include "base/fork.h"
#include "base/lru.h"
#include "compile/run/profiler.h"
#include "compile/trace/step_graph.h"

namespace gradatim::detail {

// Enough for many sequence lengths, and a bound on a step that bakes in a changing number.
inline constexpr std::size_t kMaxPrograms = 64;

class Launch;

// Another program's workspace may be too small, or too large beside this one's inputs.
bool can_reuse(const Storage& workspace, const Executable& program);

// Holds compiled programs, by graph and options. Any thread may call it.
class Runner {
 public:
  // Where the programs' working memory comes from.
  enum class Workspace : std::uint8_t {
    // One block, which the runner keeps. Runs take turns, as those of a step with state must.
    own,
    // One block for each thread, which all such runners share.
    per_thread,
    // A new block for each run.
    per_run,
  };

  // What the caller of a GPU's program provides, in place of the runner's workspace and the
  // device's own stream.
  struct Lent {
    const Storage* workspace;
    void* stream;
  };

  explicit Runner(Workspace workspace = Workspace::own, std::size_t max_programs = kMaxPrograms);

  // Compiles for these arguments, and computes and moves nothing.
  ExecutablePtr prepare(const StepGraph& step, std::span<const Tensor> arguments,
                        const ProgramOptions& options);
  // Also computes the lazy inputs, and moves state to the program's device. The outputs get memory
  // of their own, unless there is a destination for each. `step` must outlive the launch.
  Launch bind(const StepGraph& step, std::span<const Tensor> arguments,
              const ProgramOptions& options, Profiler profiler = Profiler(false),
              std::vector<StoragePtr> destinations = {});

  // The same two for a graph whose inputs are all the caller's memory. Its stores write
  // to that memory.
  ExecutablePtr prepare(const StepGraph& step, const ProgramOptions& options);
  void run_in_place(const StepGraph& step, std::vector<StoragePtr> inputs,
                    std::vector<StoragePtr> outputs, const ProgramOptions& options,
                    Profiler profiler, std::optional<Lent> lent = std::nullopt);

  // Drops the programs, the workspace and the profile.
  void clear();

  // The program of the latest call, or null.
  ExecutablePtr latest() const;
  // Its report, with this runner's count of compilations and their causes.
  Report report_on(const Executable& program) const;
  // Of the latest run that was profiled.
  std::optional<Profile> profile() const;

 private:
  friend Launch;
  using Lock = std::unique_lock<Mutex>;

  ExecutablePtr select(Lock& lock, const StepGraph& step, std::span<const Tensor> inputs,
                       const ProgramOptions& options, Profiler& profiler);
  ExecutablePtr find_or_compile(Lock& lock, const StepGraph& step, const ProgramOptions& options,
                                Profiler& profiler);
  void note_compilation(const Executable& program);

  Workspace policy_;
  std::size_t max_programs_;
  // Guards the rest.
  mutable Mutex mutex_;
  Lru<ExecutablePtr> programs_;
  ExecutablePtr latest_;
  std::unique_ptr<Storage> workspace_;
  int compilations_ = 0;
  std::vector<std::string> recompilations_;
  // The times become a Profile only on request.
  Profiler profiler_{false};
  ExecutablePtr profiled_;
};

// One call of a program, bound but not yet run. Until it runs, no state has changed its value.
class Launch {
 public:
  const ExecutablePtr& program() const { return program_; }
  // The tensors that were bound, which the launch then no longer holds.
  std::vector<Tensor> take_inputs() { return std::exchange(tensors_, {}); }
  // These hold their values once the program has run.
  const std::vector<StoragePtr>& output_data() const { return outputs_; }
  // The first `count` outputs, as tensors.
  std::vector<Tensor> results(std::size_t count,
                              const std::shared_ptr<const Provenance>& provenance) const;

  // Runs the program, and commits the stores. Drop all tensors that the step made first: whatever
  // then still refers to a state's old value is the user's, and keeps that value.
  void run();

 private:
  friend Runner;

  Launch(Runner& runner, const StepGraph& step, Profiler profiler);
  void execute();
  void execute(const Storage& workspace);
  void keep_profile();

  Runner& runner_;
  // Held to the end if runs take turns.
  Runner::Lock lock_;
  const StepGraph& step_;
  Profiler profiler_;
  ExecutablePtr program_;
  std::vector<Tensor> tensors_;
  std::vector<StoragePtr> inputs_;
  std::vector<StoragePtr> outputs_;
};

}  // namespace gradatim::detail
