// gradatim COMMAND [config.yaml] [key=value ...]
#include <gradatim/base.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "base/error.h"
#include "base/supervisor.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/eval.h"
#include "cli/explain.h"
#include "cli/generate.h"
#include "cli/inspect.h"
#include "cli/launcher.h"
#include "cli/merge.h"
#include "cli/train.h"
#include "trainer/config/keys.h"

namespace gradatim::cli {
namespace {

// CLI11 would reflow the table of keys as it does a paragraph.
class HelpWithKeys : public CLI::Formatter {
 public:
  HelpWithKeys(trainer::Command command, std::string example)
      : command_(command), example_(std::move(example)) {}

  std::string make_help(const CLI::App* app, std::string name,
                        CLI::AppFormatMode mode) const override {
    return fmt::format("{}\nKEYS:\n{}\nEXAMPLE:\n  gradatim {} {}\n",
                       Formatter::make_help(app, name, mode), trainer::describe_keys(command_),
                       app->get_name(), example_);
  }

 private:
  trainer::Command command_;
  std::string example_;
};

CLI::App* add_inspect(CLI::App& app, InspectOptions& options) {
  CLI::App* command =
      app.add_subcommand("inspect", "Check a step file or a checkpoint, and describe it");
  command->allow_extras(false);
  command->add_option("FILE", options.file, "A .gstep file, or a checkpoint's folder")
      ->type_name("")
      ->required();
  CLI::Option* json = command->add_flag("--json", options.json, "Print its manifest");
  CLI::Option* ir = command->add_option("--ir", options.ir_stage, "Print one of its graphs")
                        ->type_name("STAGE")
                        ->check(CLI::IsMember({"recorded", "stablehlo"}))
                        ->excludes(json);
  command->add_option("--graph", options.graph, "Which one, counted from 0")
      ->type_name("N")
      ->check(CLI::Range(0, 4095))
      ->needs(ir);
  return command;
}

struct Consolidation {
  std::string checkpoint, folder;
};

CLI::App* add_consolidate(CLI::App& app, Consolidation& paths) {
  CLI::App* command = app.add_subcommand("consolidate", "Make a model's folder from a checkpoint");
  command->allow_extras(false);
  command->add_option("CHECKPOINT", paths.checkpoint, "A checkpoint, or a run for its latest")
      ->type_name("")
      ->required();
  command->add_option("FOLDER", paths.folder, "The folder to make")->type_name("")->required();
  return command;
}

CLI::App* add_merge(CLI::App& app, MergeOptions& options) {
  CLI::App* command = app.add_subcommand("merge", "Make a plain model of an adapter and its base");
  command->allow_extras(false);
  command->add_option("ADAPTER", options.adapter, "A folder, or a Hugging Face name")
      ->type_name("")
      ->required();
  command->add_option("FOLDER", options.folder, "The folder to make")->type_name("")->required();
  command->add_option("--dtype", options.dtype, "The type of the weights: that of the base, or f32")
      ->type_name("TYPE")
      ->check(CLI::IsMember({"base", "f32"}));
  return command;
}

// Returns the exit status.
int run(int argc, char** argv) {
  CLI::App app("Fine-tunes a language model, with each step compiled into one program.",
               "gradatim");
  app.set_version_flag("--version", "gradatim " + std::string(version()));
  app.require_subcommand(0, 1)->allow_extras();

  using trainer::Command;
  std::vector<std::string> arguments;
  const auto add_command = [&](Command kind, const std::string& name, const std::string& summary,
                               const std::string& example) {
    CLI::App* command = app.add_subcommand(name, summary);
    command->formatter(std::make_shared<HelpWithKeys>(kind, example));
    command->add_option("settings", arguments, "[config.yaml] [key=value ...]")->type_name("");
    return command;
  };
  const CLI::App* train_command =
      add_command(Command::train, "train", "Train a model on your data",
                  "model.name=distilbert/distilgpt2 data.train=book.txt");
  CLI::App* eval_command =
      add_command(Command::eval, "eval", "Measure a model's loss and token accuracy on your data",
                  "model.name=output/model data.eval=test.jsonl");
  const CLI::App* generate_command =
      add_command(Command::generate, "generate", "Continue a prompt, or chat with a model",
                  "model.name=output/model prompt=Hello");
  CLI::App* explain_command =
      add_command(Command::explain, "explain", "Compile a training step, and describe it",
                  "model.name=distilbert/distilgpt2 train.batch=4");
  const CLI::App* export_command =
      add_command(Command::export_step, "export", "Write a training step to OUTPUT/step.gstep",
                  "model.name=distilbert/distilgpt2 data.length=128");
  InspectOptions inspection;
  const CLI::App* inspect_command = add_inspect(app, inspection);
  Consolidation paths;
  const CLI::App* consolidate_command = add_consolidate(app, paths);
  MergeOptions merging;
  const CLI::App* merge_command = add_merge(app, merging);
  add_command(Command::tokenize, "tokenize", "Print the token ids of standard input",
              "model.name=distilbert/distilgpt2 < book.txt");
  app.footer("`gradatim COMMAND --help` lists the keys of a command.");

  bool evaluates_as_json = false;
  eval_command->add_flag("--json", evaluates_as_json, "Print the figures in JSON");
  ExplainOptions options;
  CLI::Option* json = explain_command->add_flag("--json", options.json, "Describe it in JSON");
  explain_command->add_option("--ir", options.ir_stage, "Print its IR at one stage")
      ->type_name("STAGE")
      ->check(CLI::IsMember({"recorded", "optimized", "fused", "plan", "ptx", "stablehlo"}))
      ->excludes(json);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fail("{}; see --help", error.what());
  }

  const std::vector<std::string> extras = app.remaining(/*recurse=*/true);
  if (!extras.empty() && extras.front().starts_with('-')) {
    fail("unknown option {:?}; settings are written key=value, with no dashes", extras.front());
  }
  if (!extras.empty() || app.get_subcommands().empty()) {
    fail(
        "{}; the commands are train, eval, generate, explain, export, merge, inspect, consolidate "
        "and tokenize, and --help says more",
        extras.empty() ? "no command was given" : "unknown command \"" + extras.front() + '"');
  }

  if (train_command->parsed()) return train(read_settings(Command::train, arguments), arguments);
  if (inspect_command->parsed()) {
    inspect(inspection);
  } else if (consolidate_command->parsed()) {
    consolidate(paths.checkpoint, paths.folder);
  } else if (merge_command->parsed()) {
    merge(merging);
  } else if (eval_command->parsed()) {
    eval(read_settings(Command::eval, arguments), evaluates_as_json);
  } else if (generate_command->parsed()) {
    generate(read_settings(Command::generate, arguments));
  } else if (explain_command->parsed()) {
    explain(read_settings(Command::explain, arguments), options);
  } else if (export_command->parsed()) {
    export_step(read_settings(Command::export_step, arguments));
  } else {
    tokenize(read_settings(Command::tokenize, arguments));
  }
  return 0;
}

int report_error(std::string_view message, int status) {
  std::cerr << "gradatim: " << message << '\n';
  return status;
}

int run_and_report(int argc, char** argv) {
  try {
    const int status = run(argc, argv);
    return std::cout.flush() ? status : report_error("cannot write to standard output", kFailed);
  } catch (const Error& error) {
    return report_error(error.what(), kBadInput);
  } catch (const std::bad_alloc&) {
    return report_error("out of memory; `gradatim explain` tells what a step needs", kFailed);
  } catch (const std::exception& error) {
    return report_error(error.what(), kFailed);
  }
}

}  // namespace
}  // namespace gradatim::cli

int main(int argc, char** argv) {
  gradatim::cli::join_launched_ranks();
  return gradatim::os::report_to_supervisor(gradatim::cli::run_and_report(argc, argv));
}
