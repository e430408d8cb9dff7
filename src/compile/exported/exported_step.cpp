#include <gradatim/export.h>
#include <gradatim/scope.h>

#include "base/error.h"
#include "compile/exported/bundle.h"

namespace gradatim {

using namespace detail;

ExportedStep::ExportedStep(const CompileOptions& options)
    : bundle_(std::make_unique<Bundle>(resolve(options))) {}
ExportedStep::ExportedStep(ExportedStep&&) noexcept = default;
ExportedStep& ExportedStep::operator=(ExportedStep&&) noexcept = default;
ExportedStep::~ExportedStep() = default;

ExportedStep load(const std::filesystem::path& path, const CompileOptions& options) {
  ExportedStep step(options);
  step.bundle_->load(path, options);
  return step;
}

void ExportedStep::add_call(std::string_view entry, Invocation& invocation) {
  bundle_->add(entry, invocation);
}

void ExportedStep::add_tree(std::string_view name, const AnyTree& tree) {
  bundle_->add_state(name, tree);
}

void ExportedStep::save(const std::filesystem::path& path) const {
  bundle_->read_fields();
  bundle_->save(path);
}

void ExportedStep::save_checkpoint(const std::filesystem::path& folder,
                                   const CheckpointOptions& options) const {
  bundle_->read_fields();
  bundle_->save_checkpoint(folder, options);
}

void ExportedStep::load_checkpoint(const std::filesystem::path& folder) {
  bundle_->load_checkpoint(folder);
}

std::vector<Tensor> ExportedStep::run(std::string_view entry, std::vector<Tensor> arguments,
                                      Site site) {
  const Scope scope("", site);
  std::vector<ir::Type> types;
  types.reserve(arguments.size());
  for (const Tensor& x : arguments) {
    if (!x.defined())
      fail("argument {} is undefined; a tensor that was undefined at the export is left out",
           types.size());
    types.push_back(type_of(x));
  }
  const std::size_t graph = bundle_->find(entry, types);
  if (Trace::current() != nullptr || context().region != nullptr)
    return bundle_->record(graph, arguments, site);
  return bundle_->run(graph, std::move(arguments));
}

const std::vector<Signature>& ExportedStep::signatures() const { return bundle_->signatures(); }

Report ExportedStep::prepare(std::size_t graph) { return bundle_->prepare(graph); }

std::string ExportedStep::ir(std::string_view stage, std::size_t graph) {
  return bundle_->ir(stage, graph);
}

std::vector<Tradeoff> ExportedStep::tradeoffs(std::size_t graph) {
  return bundle_->tradeoffs(graph);
}

Profile ExportedStep::profile() const { return bundle_->profile(); }

std::vector<TensorSpec> ExportedStep::state() const {
  std::vector<TensorSpec> specs;
  for (gstep::StoredState& stored : bundle_->state().describe())
    specs.push_back(std::move(stored.spec));
  return specs;
}

Tensor ExportedStep::read_state(std::string_view name) const {
  SharedState& state = bundle_->state();
  return state.handle(state.find(name));
}

void ExportedStep::write_state(std::string_view name, const Input& value) {
  bundle_->write_state(name, value);
}

std::vector<Parameter*> ExportedStep::parameters() {
  SharedState& state = bundle_->state();
  std::vector<Parameter*> found;
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (state.spec(i).kind == TensorKind::parameter) found.push_back(&state.handle(i));
  }
  return found;
}

}  // namespace gradatim
