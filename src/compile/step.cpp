#include <gradatim/compile.h>

#include "base/error.h"
#include "compile/recording.h"

namespace gradatim::detail {
namespace {

// Enough for many sequence lengths, and a bound on a step that bakes in a changing number.
constexpr std::size_t kMaxPrograms = 64;
constexpr int kMaxThreads = 1024;

int checked_threads(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    fail("compile: threads is {}, but must be from 1 to {}, or 0 for the default", threads,
         kMaxThreads);
  }
  return threads > 0 ? threads : runtime::default_threads();
}

}  // namespace

struct StepCore::Impl {
  explicit Impl(const CompileOptions& options) : threads(checked_threads(options.threads)) {}

  // Makes `latest` the program for `listing`.
  void select(const Listing& listing) {
    const Hash key = listing.hash();
    ExecutablePtr executable = programs.find(key);
    if (!executable) {
      executable = std::make_shared<Executable>(listing.graph(), threads);
      programs.add(key, executable);
      ++compilations;
    }
    latest = std::move(executable);
  }

  // The programs take turns, so they share one workspace.
  const Storage& workspace_for_latest() {
    if (!workspace || workspace->size() < latest->workspace_bytes()) {
      workspace.reset();  // First, so that the two are never held together.
      workspace = std::make_unique<Storage>(latest->workspace_bytes());
    }
    return *workspace;
  }

  int threads;
  // Guards the rest. It is not held while the user's function runs.
  std::mutex mutex;
  ExecutableCache programs{kMaxPrograms};
  ExecutablePtr latest;
  int compilations = 0;
  std::unique_ptr<Storage> workspace;
};

StepCore::StepCore(const CompileOptions& options) : impl_(std::make_shared<Impl>(options)) {}

void StepCore::run(const Recorder& record) {
  // Within another step, this one is just more of its ops.
  if (Trace::current() != nullptr) {
    record();
    return;
  }
  Recording recording(record, impl_->threads);
  const std::scoped_lock lock(impl_->mutex);
  impl_->select(recording.listing());
  std::move(recording).run(*impl_->latest, impl_->workspace_for_latest());
}

void StepCore::prepare(const Recorder& record) {
  const Recording recording(record, impl_->threads);
  const std::scoped_lock lock(impl_->mutex);
  impl_->select(recording.listing());
}

Report StepCore::report() const {
  const std::scoped_lock lock(impl_->mutex);
  Report report = impl_->latest ? impl_->latest->report() : Report{.threads = impl_->threads};
  report.compilations = impl_->compilations;
  return report;
}

std::string StepCore::ir(std::string_view stage) const {
  const std::scoped_lock lock(impl_->mutex);
  if (!impl_->latest) fail("the step has no program yet; call it, or its prepare, first");
  return impl_->latest->ir(stage);
}

}  // namespace gradatim::detail
