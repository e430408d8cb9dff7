#include "hub/pretrained.h"

#include <fmt/format.h>
#include <gradatim/ops.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/os.h"
#include "base/shape.h"
#include "hub/bitsandbytes.h"
#include "hub/chat_template.h"
#include "hub/text_file.h"
#include "tensor/promotion.h"

namespace gradatim::hub {
namespace {

namespace fs = std::filesystem;

// The companions also go into checkpoints, which have no folders.
constexpr const char* kToolTemplateCompanion = "tool_use.jinja";

// A parameter and all its names, of which a tied one has several.
struct Entry {
  Parameter* parameter;
  std::vector<std::string> names;
};

std::vector<Entry> entries_of(const std::vector<nn::Named<Parameter>>& parameters) {
  std::vector<Entry> entries;
  std::map<std::uint64_t, std::size_t> index_of;
  for (const auto& [path, parameter] : parameters) {
    const auto [place, is_new] = index_of.try_emplace(parameter->id(), entries.size());
    if (is_new) entries.push_back({parameter});
    entries[place->second].names.push_back(path);
  }
  return entries;
}

// The names under which `weights` holds the parameter. A checkpoint of the model without its head
// lacks the first part of each path: "h.0.ln_1.bias" for "transformer.h.0.ln_1.bias".
std::vector<std::string> stored_names(const Entry& entry, const Weights& weights) {
  std::vector<std::string> found;
  for (const std::string& name : entry.names) {
    const std::string headless = name.substr(name.find('.') + 1);
    if (weights.contains(name)) {
      found.push_back(name);
    } else if (weights.contains(headless)) {
      found.push_back(headless);
    }
  }
  return found;
}

// Masks and frequencies that old versions of transformers saved, and that the models compute.
bool is_derived(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq");
}

[[noreturn]] void mismatch(const std::string& what) {
  fail("the weights do not match config.json: {}; check that both come from the same model", what);
}

void check_tensor(const safetensors::TensorInfo& stored, const Parameter& parameter) {
  if (stored.shape != parameter.shape()) {
    mismatch(fmt::format("{} has shape {} and not {}", stored.name, to_string(stored.shape),
                         to_string(parameter.shape())));
  }
  if (!is_floating(stored.dtype)) {
    fail("the weight {} holds {}; use a model with f32, bf16 or f16 weights", stored.name,
         to_string(stored.dtype));
  }
}

void check_match(const std::vector<Entry>& entries, const Weights& weights) {
  std::set<std::string> used;
  for (const Entry& entry : entries) {
    const std::vector<std::string> names = stored_names(entry, weights);
    if (names.empty()) mismatch(entry.names.front() + " is missing");
    for (const std::string& name : names) {
      // A packed weight has its shape in its description.
      if (!entry.parameter->frozen() || !is_packed(weights, name))
        check_tensor(weights.info(name), *entry.parameter);
      if (name != names.front() && weights.read(name) != weights.read(names.front())) {
        fail(
            "config.json says that tie_word_embeddings is true, but {} and {} differ; set it to "
            "false in a copy of the model's folder",
            names.front(), name);
      }
      used.insert(name);
    }
  }
  for (const std::string& name : weights.names()) {
    if (is_derived(name) || is_quantization_state(weights, name)) continue;
    if (!used.contains(name)) mismatch(name + " has no place in the model");
  }
}

// transformers converts weights to the dtype that config.json names, so it must name theirs. Saved
// weights are never quantized.
std::string with_dtype(const std::string& config_text, DType dtype) {
  const char* name = dtype == DType::bf16  ? "bfloat16"
                     : dtype == DType::f16 ? "float16"
                     : dtype == DType::f64 ? "float64"
                                           : "float32";
  auto config = nlohmann::json::parse(config_text);
  config.erase("quantization_config");
  config["dtype"] = name;
  if (config.contains("torch_dtype")) config["torch_dtype"] = name;
  return config.dump(2) + "\n";
}

}  // namespace

void load_weights(nn::ModuleBase& model, const Weights& weights,
                  const std::function<void(Parameter&)>& on_loaded) {
  const std::vector<Entry> entries = entries_of(model.named_parameters());
  check_match(entries, weights);
  for (const Entry& entry : entries) {
    const safetensors::TensorInfo info = weights.info(stored_names(entry, weights).front());
    const Tensor stored = from_bytes(weights.read(info.name), info.dtype, info.shape);
    // Converting now frees each stored tensor before the next is read.
    *entry.parameter = evaluate(astype(stored, entry.parameter->dtype()));
    if (on_loaded) on_loaded(*entry.parameter);
  }
}

std::vector<std::string> match_weights(const std::vector<nn::Named<Parameter>>& parameters,
                                       const Weights& weights) {
  const std::vector<Entry> entries = entries_of(parameters);
  check_match(entries, weights);
  std::map<std::uint64_t, std::string> name_of;
  for (const Entry& entry : entries)
    name_of[entry.parameter->id()] = stored_names(entry, weights).front();
  std::vector<std::string> names;
  names.reserve(parameters.size());
  for (const auto& [path, parameter] : parameters) names.push_back(name_of.at(parameter->id()));
  return names;
}

Companions read_companions(const Repository& repository) {
  Companions companions;
  for (const char* name :
       {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
        "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"}) {
    if (const auto path = repository.find(name)) companions[name] = read_text(*path);
  }
  // A saved text model has no processor to read it.
  if (const auto text = find_processors_template(repository))
    companions["chat_template.jinja"] = *text;
  if (const auto path = repository.find(kToolTemplateFile))
    companions[kToolTemplateCompanion] = read_text(*path);
  // Gradatim has no use for SentencePiece's binary file, but llama.cpp's converter needs it.
  if (const auto path = repository.find("tokenizer.model"))
    companions["tokenizer.model"] = read_file(*path);
  return companions;
}

ModelFiles model_files(nn::ModuleBase& model, Companions companions) {
  const std::vector<Entry> entries = entries_of(model.named_parameters());
  std::vector<safetensors::TensorInfo> tensors;
  // transformers gives a model one dtype, which must so hold every weight.
  DType dtype = entries.at(0).parameter->dtype();
  for (const Entry& entry : entries) dtype = detail::promote(dtype, entry.parameter->dtype());
  for (const auto& [parameter, names] : entries)
    tensors.push_back({names.front(), dtype, parameter->shape()});
  const auto source = [entries, dtype](std::size_t index, std::span<std::byte> bytes) {
    const Tensor value = *entries[index].parameter;
    value.copy_to(bytes.data(), value.numel(), dtype);
  };
  return {kWeightsFile, std::move(tensors), source, std::move(companions)};
}

void save_folder(const fs::path& path, const ModelFiles& files) {
  const fs::path folder = path.has_filename() ? path : path.parent_path();
  const auto& [weights_file, tensors, source, companions] = files;
  const fs::path temporary = fmt::format("{}.{}.tmp", folder.string(), os::process_id());
  std::error_code error;
  try {
    fs::create_directories(temporary, error);
    if (error) fail("cannot make {}: {}", temporary.string(), error.message());
    safetensors::write(temporary / weights_file, tensors, source);
    for (const auto& [name, text] : companions) {
      const fs::path file = temporary / (name == kToolTemplateCompanion ? kToolTemplateFile : name);
      fs::create_directories(file.parent_path());
      write_file(file, [&](std::ostream& out) {
        out << (name == "config.json" ? with_dtype(text, tensors.at(0).dtype) : text);
      });
    }
    // Otherwise a power cut could leave the folder's name on files that are not whole.
    for (const fs::path& file : fs::recursive_directory_iterator(temporary)) {
      error = os::sync_file(file);
      if (error) fail("cannot write {}: {}", file.string(), error.message());
    }
  } catch (...) {
    fs::remove_all(temporary, error);
    throw;
  }
  // This refuses to replace a folder that holds anything.
  fs::rename(temporary, folder, error);
  if (error) {
    fail("cannot make {}: {}; the model is in {}", folder.string(), error.message(),
         temporary.string());
  }
}

}  // namespace gradatim::hub
