// Entry points over one shared state: what lies behind `ExportedStep`, and behind a handle in C.
#pragma once

#include <gradatim/export.h>

#include "compile/exported/entry_graph.h"
#include "compile/run/runner.h"
#include "export/step_file.h"
#include "tensor/graph_importer.h"

namespace gradatim::detail {

// Its graphs are numbered as `signatures` lists them.
class Bundle {
 public:
  explicit Bundle(StepOptions options) : options_(std::move(options)) {}

  // `lineage` is that of the arguments, for which these may be blanks. By default it is their own.
  void add(std::string_view entry, Invocation& invocation,
           const std::vector<Lineage>* lineage = nullptr);
  void add_state(std::string_view name, const AnyTree& tree);
  // These fill an empty bundle. `load` takes `options`, and returns them with the file's defaults.
  CompileOptions load(const std::filesystem::path& path, CompileOptions options);
  void adopt(gstep::Contents contents);
  // Takes up what was assigned to the modules' Tensor fields since they were added.
  void read_fields();
  void save(const std::filesystem::path& path) const;
  void save_checkpoint(const std::filesystem::path& folder,
                       const CheckpointOptions& contents) const;
  void load_checkpoint(const std::filesystem::path& folder);

  // Drops the programs.
  void set_options(const StepOptions& options);
  const std::vector<Signature>& signatures() const { return signatures_; }
  gstep::Manifest manifest() const;
  SharedState& state() { return state_; }
  const SharedState& state() const { return state_; }
  void write_state(std::string_view name, const Input& value);

  // The graph for these arguments. An empty name stands for the only entry point.
  std::size_t find(std::string_view entry, std::span<const ir::Type> arguments) const;
  Report prepare(std::size_t graph);
  std::string ir(std::string_view stage, std::size_t graph);
  std::vector<Tradeoff> tradeoffs(std::size_t graph);
  // The results are computed in `destinations`, if there are any.
  std::vector<Tensor> run(std::size_t graph, std::vector<Tensor> arguments,
                          std::vector<StoragePtr> destinations = {});
  // Records the graph's ops and assignments as part of the step that this thread is recording.
  std::vector<Tensor> record(std::size_t graph, const std::vector<Tensor>& arguments,
                             const Site& site);
  Profile profile() const;

 private:
  // After any change to the graphs, the state or the options.
  void refresh();
  const EntryGraph& checked(std::size_t graph) const;
  ProgramOptions options_for(const EntryGraph& graph) const;
  // The arguments are taken to be replicated on every rank.
  ExecutablePtr compile(std::size_t graph);
  Tensor input_to_record(const StepGraph::Source& source, const std::vector<Tensor>& arguments);

  StepOptions options_;
  SharedState state_;
  TensorFields fields_{state_};
  std::vector<EntryGraph> graphs_;
  std::vector<Signature> signatures_;
  // For each graph, with the state that it leaves idle.
  std::vector<ProgramOptions> program_options_;
  GraphImporter importer_;
  Runner runner_;
};

}  // namespace gradatim::detail
