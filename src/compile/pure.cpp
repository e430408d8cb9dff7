// Calls of pure functions and modules: finding a recording, making one, and checking it.
#include <fmt/format.h>
#include <gradatim/pure.h>

#include <set>

#include "base/lru.h"
#include "compile/observe.h"
#include "compile/pure_recording.h"
#include "tensor/leaves.h"
#include "tensor/random.h"
#include "tensor/trace.h"

namespace gradatim::detail {
namespace {

constexpr std::size_t kMaxRecordings = 1024;
// Past this many, instances are checked over again.
constexpr std::size_t kMaxInstances = 1 << 16;

class Recordings {
 public:
  struct Found {
    std::shared_ptr<const PureRecording> recording;
    bool is_checked;
  };

  Found find(const Hash& key, const Hash& instance) {
    const std::scoped_lock lock(mutex_);
    const std::shared_ptr<Entry> entry = entries_.find(key);
    return entry ? Found{entry->recording, entry->checked.contains(instance)} : Found{};
  }

  void add(const Hash& key, const Hash& instance, std::shared_ptr<const PureRecording> recording) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Entry> entry = entries_.find(key);
    if (!entry) entries_.add(key, entry = std::make_shared<Entry>(std::move(recording)));
    if (entry->checked.size() == kMaxInstances) entry->checked.clear();
    entry->checked.insert(instance);
  }

 private:
  struct Entry {
    explicit Entry(std::shared_ptr<const PureRecording> made) : recording(std::move(made)) {}

    std::shared_ptr<const PureRecording> recording;
    std::set<Hash> checked;
  };

  std::mutex mutex_;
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
  hasher.add(context().no_grad);
  hasher.add(context().origin.phase);
  hasher.add(compiler::is_compiling());
  return hasher.finish();
}

std::string name_of(const PureCallee& callee) {
  if (callee.is_module) return "the pure module " + class_name(callee.type);
  return fmt::format("the pure function of {}:{}", callee.site.file_name(), callee.site.line());
}

std::shared_ptr<const PureRecording> checked_recording(const PureCallee& callee,
                                                       Invocation& invocation,
                                                       const Leaves& arguments) {
  const Hash key = key_of(callee, invocation, arguments);
  const Hash instance = arguments.instance();
  auto [recording, is_checked] = recordings().find(key, instance);
  const Trace* trace = Trace::current();
  if (is_checked && (trace == nullptr || !trace->options().check_purity)) return recording;

  const std::string name = name_of(callee);
  if (!recording) recording = std::make_shared<PureRecording>(name, invocation, arguments);
  if (const auto change = recording->difference(PureRecording(name, invocation, arguments))) {
    reject(
        "{} is not pure: when recorded again, {}. Whatever shapes its ops must be an argument or "
        "be listed in fields(). It was called",
        name, *change);
  }
  recordings().add(key, instance, recording);
  return recording;
}

void apply(const PureRecording& recording, Invocation& invocation, const Leaves& arguments) {
  std::vector<Tensor> operands;
  operands.reserve(recording.body->inputs.size());
  for (const Tensor* place : arguments.places()) operands.push_back(*place);
  operands.insert(operands.end(), arguments.shared().begin(), arguments.shared().end());
  if (recording.draws > 0) operands.push_back(next_key(recording.draws));
  // The data that the body made. A leaf of its own keeps each call inside any enclosing body.
  for (const Tensor& constant : std::span(recording.body->inputs).subspan(operands.size())) {
    operands.push_back(make_leaf(type_of(constant), data_of(constant)));
  }

  const std::vector<Tensor> results = record_call(recording.body, std::move(operands));
  invocation.set_result(recording.result);
  Rebinder rebinder(results);
  invocation.walk_result(rebinder);

  auto observed = results.end() - std::ssize(recording.observations);
  for (Observation observation : recording.observations) {
    observation.value = *observed++;
    observation.origin = within(context().origin, observation.origin);
    observe(observation);
  }
}

}  // namespace

std::uint64_t new_identity() { return next_id(); }

void call_pure(const PureCallee& callee, Invocation& invocation) {
  {
    const Call call("", callee.site);
    Leaves arguments("passed to a pure function or module");
    invocation.walk_arguments(arguments);
    const auto recording = checked_recording(callee, invocation, arguments);
    if (!recording->body->has_custom_rule) return apply(*recording, invocation, arguments);
  }
  invocation.call();
}

}  // namespace gradatim::detail
