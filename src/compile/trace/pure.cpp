// Calls of pure functions and modules: finding a recording, making one, and checking it.
#include <fmt/format.h>
#include <gradatim/pure.h>

#include <set>

#include "base/fork.h"
#include "base/lru.h"
#include "compile/trace/observe.h"
#include "compile/trace/pure_calls.h"
#include "compile/trace/pure_recording.h"
#include "compile/trace/stand_ins.h"
#include "tensor/leaves.h"
#include "tensor/random.h"
#include "tensor/trace.h"

namespace gradatim::detail {
namespace {

constexpr std::size_t kMaxRecordings = 1024;
// The set of checked instances is cleared when it reaches this size.
constexpr std::size_t kMaxInstances = 1 << 16;

class Recordings {
 public:
  struct Found {
    // Null on a miss, and for a body that cannot be shared. That counts as checked.
    std::shared_ptr<const PureRecording> recording;
    bool is_checked;
  };

  Found find(const Hash& key, const Hash& instance) {
    const std::scoped_lock lock(mutex_);
    const std::shared_ptr<Entry> entry = entries_.find(key);
    return entry ? Found{entry->recording, !entry->recording || entry->checked.contains(instance)}
                 : Found{};
  }

  void add(const Hash& key, const Hash& instance, std::shared_ptr<const PureRecording> recording) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Entry> entry = entries_.find(key);
    if (!entry || !recording)
      entries_.add(key, entry = std::make_shared<Entry>(std::move(recording)));
    if (entry->checked.size() == kMaxInstances) entry->checked.clear();
    entry->checked.insert(instance);
  }

 private:
  struct Entry {
    explicit Entry(std::shared_ptr<const PureRecording> made) : recording(std::move(made)) {}

    std::shared_ptr<const PureRecording> recording;
    std::set<Hash> checked;
  };

  Mutex mutex_;
  Lru<std::shared_ptr<Entry>> entries_{kMaxRecordings};
};

Recordings& recordings() {
  static Recordings all;
  return all;
}

Hash key_of(const PureCallee& callee, const Invocation& invocation, const Leaves& arguments) {
  Hasher hasher;
  hasher.add(&callee.type);
  hasher.add(callee.identity);
  hasher.add(&invocation.type());
  hasher.add(arguments.signature());
  // With several modules the body's scopes name them, so other instances cannot share it.
  if (arguments.modules().size() > 1) hasher.add(arguments.instance());
  hasher.add(context().no_grad);
  hasher.add(context().origin.phase);
  hasher.add(compiler::is_compiling());
  return hasher.finish();
}

std::string name_of(const PureCallee& callee) {
  if (callee.is_module) return "the pure module " + class_name(callee.type);
  return fmt::format("the pure function of {}:{}", callee.site.file_name(), callee.site.line());
}

}  // namespace

std::shared_ptr<const PureRecording> checked_recording(const PureCallee& callee,
                                                       Invocation& invocation,
                                                       const Leaves& arguments) {
  const Hash key = key_of(callee, invocation, arguments);
  const Hash instance = arguments.instance();
  auto [recording, is_checked] = recordings().find(key, instance);
  const Trace* trace = Trace::current();
  const bool always_checks = recording && trace != nullptr && trace->options().check_purity;
  if (is_checked && !always_checks) return recording;

  const std::string name = name_of(callee);
  try {
    if (!recording) recording = std::make_shared<PureRecording>(name, invocation, arguments);
    if (const auto change = recording->difference(PureRecording(name, invocation, arguments))) {
      reject(
          "{} is not pure: when recorded again, {}. Whatever shapes its ops must be an argument "
          "or be listed in fields(). It was called",
          name, *change);
    }
  } catch (const Unshareable&) {
    recording = nullptr;
  }
  recordings().add(key, instance, recording);
  return recording;
}

std::vector<Tensor> apply(const PureRecording& recording, std::vector<Tensor> operands) {
  if (recording.draws > 0) operands.push_back(next_key(recording.draws));
  append_data(*recording.body, operands);
  std::vector<Tensor> results = record_call(recording.body, std::move(operands));

  auto observed = results.end() - std::ssize(recording.observations);
  for (Observation observation : recording.observations) {
    observation.value = *observed++;
    observation.origin = within(context().origin, observation.origin);
    observe(observation);
  }
  results.resize(results.size() - recording.observations.size());
  return results;
}

std::uint64_t new_identity() { return next_id(); }

void call_pure(const PureCallee& callee, Invocation& invocation) {
  Leaves arguments("passed to a pure function or module", /*keyed=*/true);
  {
    const Call call("", callee.site);
    invocation.walk_arguments(arguments);
  }
  const auto run = [&] {
    std::optional<Call> call(std::in_place, "", callee.site);
    const auto recording = checked_recording(callee, invocation, arguments);
    if (recording) {
      return set_result(invocation, recording->result,
                        detail::apply(*recording, arguments.tensors()));
    }
    call.reset();
    invocation.call();
  };
  // A function of one module is recorded in that module's scope, so its body can serve other
  // instances.
  if (callee.is_module || arguments.modules().size() != 1) return run();
  Access::call_in_scope(*arguments.modules()[0], run, callee.site);
}

}  // namespace gradatim::detail
