#include "cli/inspect.h"

#include <fmt/ranges.h>

#include <iostream>
#include <map>

#include "base/error.h"
#include "base/units.h"
#include "compile/plan/to_stablehlo.h"
#include "export/checkpoint.h"
#include "export/step_file.h"
#include "ir/text.h"
#include "trainer/checkpoint/run_folder.h"
#include "trainer/checkpoint/run_state.h"

namespace gradatim::cli {
namespace {

// A model has hundreds of tensors, and --json lists them all.
constexpr std::size_t kStateShown = 24;

std::string listed(const std::vector<TensorSpec>& specs) {
  std::vector<std::string> parts;
  for (const TensorSpec& spec : specs)
    parts.push_back(spec.name + ": " + ir::to_string(gstep::type_of(spec)));
  return fmt::format("({})", fmt::join(parts, ", "));
}

// "2 parameters (48 B), 1 buffer (8 B)".
std::string totals(const std::vector<TensorSpec>& specs) {
  std::map<TensorKind, std::pair<int, std::int64_t>> by_kind;
  for (const TensorSpec& spec : specs) {
    if (spec.kind == TensorKind::user_input) continue;
    ++by_kind[spec.kind].first;
    by_kind[spec.kind].second += gstep::type_of(spec).bytes();
  }
  std::vector<std::string> parts;
  for (const auto& [kind, total] : by_kind) {
    parts.push_back(
        fmt::format("{} ({})", counted(total.first, to_string(kind)), in_units(total.second)));
  }
  return parts.empty() ? "no state" : fmt::to_string(fmt::join(parts, ", "));
}

void describe_graph(std::size_t index, const gstep::StoredGraph& stored,
                    const gstep::Manifest& manifest) {
  const Signature& signature = stored.signature;
  std::map<std::string_view, const TensorSpec*> by_name;
  for (const gstep::StoredState& state : manifest.state)
    by_name.emplace(state.spec.name, &state.spec);
  std::vector<TensorSpec> written;
  for (const std::string& name : signature.writes) written.push_back(*by_name.at(name));

  std::cout << fmt::format("graph {}: {}{} -> {}\n  uses   {}\n  writes {}\n", index,
                           signature.entry, listed(signature.arguments), listed(signature.results),
                           totals(signature.inputs), totals(written));
  if (stored.no_gradient) std::cout << "  cannot be differentiated\n";
}

void describe_state(const std::vector<gstep::StoredState>& state) {
  std::vector<TensorSpec> specs;
  for (const gstep::StoredState& stored : state) specs.push_back(stored.spec);
  std::cout << "state: " << totals(specs) << '\n';
  for (const auto& [spec, aliases, frozen, is_random_counter] :
       std::span(state).first(std::min(state.size(), kStateShown))) {
    std::cout << fmt::format("  {:<10}{:<17} {}{}{}{}\n", to_string(spec.kind),
                             ir::to_string(gstep::type_of(spec)), spec.name,
                             aliases.empty() ? "" : " = ", fmt::join(aliases, " = "),
                             frozen ? " (frozen)" : "");
  }
  if (state.size() > kStateShown)
    std::cout << fmt::format("  and {} more, which --json lists\n", state.size() - kStateShown);
}

std::string graph_text(const gstep::Contents& contents, const InspectOptions& options) {
  if (options.graph >= contents.graphs.size()) {
    fail("there is no graph {}: {} has {}, counted from 0", options.graph, options.file,
         contents.graphs.size());
  }
  const ir::Graph& graph = contents.graphs[options.graph];
  if (options.ir_stage == "recorded") return ir::print(graph);
  std::vector<stablehlo::StepGraph> step;
  for (std::size_t i = 0; i < contents.graphs.size(); ++i)
    step.push_back({&contents.graphs[i], contents.manifest.graphs[i].signature.inputs});
  return detail::to_stablehlo(step, options.graph, {});
}

void inspect_checkpoint(const InspectOptions& options) {
  if (!options.ir_stage.empty()) fail("a checkpoint holds no graph; --ir is for step files");
  const std::string folder = trainer::find_checkpoint(options.file);
  ckpt::Reader reader(folder);
  reader.verify();
  if (options.json) {
    std::cout << reader.text();
    return;
  }
  const ckpt::Manifest& manifest = reader.manifest();
  std::cout << fmt::format("{}: a checkpoint of version {} from {}, whole and consistent\n", folder,
                           ckpt::kVersion, counted(reader.ranks(), "rank"));
  if (manifest.files.contains(trainer::kRunStateFile)) {
    const trainer::RunState run = trainer::read_run_state(folder);
    std::cout << fmt::format("run: {} steps done; next is sequence {} of epoch {}\n", run.step,
                             run.position.sequence + 1, run.position.epoch + 1);
    for (const auto& [key, value] : run.settings)
      std::cout << fmt::format("  {:<26}{}\n", key, value);
  }
  std::vector<gstep::StoredState> state;
  for (const ckpt::Entry& entry : manifest.tensors) state.emplace_back(entry.spec);
  describe_state(state);
  if (!manifest.omitted.empty())
    std::cout << fmt::format("{} frozen parameters are left out\n", manifest.omitted.size());
}

}  // namespace

void inspect(const InspectOptions& options) {
  if (std::filesystem::is_directory(options.file)) return inspect_checkpoint(options);
  const gstep::Contents contents = gstep::read(options.file, gstep::Data::only_check);
  const gstep::Manifest& manifest = contents.manifest;
  if (!options.ir_stage.empty()) {
    std::cout << graph_text(contents, options);
  } else if (options.json) {
    std::cout << print(manifest);
  } else {
    std::cout << fmt::format("{}: a step file of version {}, whole and consistent\n", options.file,
                             manifest.version);
    for (std::size_t i = 0; i < manifest.graphs.size(); ++i)
      describe_graph(i, manifest.graphs[i], manifest);
    describe_state(manifest.state);
  }
}

}  // namespace gradatim::cli
