#include "export/manifest.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "export/json_field.h"

namespace gradatim {
namespace {

// In the order of the enum.
constexpr std::array<std::string_view, 5> kKindNames = {"parameter", "buffer", "constant",
                                                        "user_input", "result"};

}  // namespace

std::string_view to_string(TensorKind kind) {
  return kKindNames.at(static_cast<std::size_t>(kind));
}

namespace gstep {
namespace {

constexpr std::string_view kFormat = "gradatim-step";
constexpr int kMaxDepth = 16;
constexpr int kFirstVersionWithDefaults = 3;
constexpr std::size_t kMaxNameBytes = 1024;

// ---- Reading

using Specs = std::map<std::string, TensorSpec>;

// Runs `check`, and gives any Error that it throws the field's place.
void at(const JsonField& field, auto check) {
  try {
    check();
  } catch (const Error& error) {
    field.refuse(fmt::format("is refused: {}", error.what()));
  }
}

std::string name_in(const JsonField& field) {
  const std::string& name = field.text();
  at(field, [&] { check_name(name); });
  return name;
}

TensorKind kind_in(const JsonField& field, TensorKind last) {
  const auto allowed = std::span(kKindNames).first(static_cast<std::size_t>(last) + 1);
  const auto found = std::ranges::find(allowed, field.text());
  if (found == allowed.end())
    field.refuse(fmt::format("must be one of {}", fmt::join(allowed, ", ")));
  return static_cast<TensorKind>(found - allowed.begin());
}

TensorSpec spec_in(const JsonField& field, TensorKind kind) {
  const std::optional<DType> dtype = parse_dtype(field["dtype"].text());
  if (!dtype) field["dtype"].refuse("must be a dtype, such as f32");
  TensorSpec spec{name_in(field["name"]), kind, *dtype};
  for (const JsonField& extent : field["shape"].list()) {
    if (spec.shape.size() == kMaxRank)
      field["shape"].refuse(fmt::format("has more than {} axes", kMaxRank));
    spec.shape.push_back(extent.count());
  }
  at(field, [&] { check_shape(spec.shape); });
  return spec;
}

void claim(std::set<std::string>& taken, const std::string& name, const JsonField& field) {
  if (!taken.insert(name).second) field.refuse(fmt::format("repeats the name {:?}", name));
}

std::vector<StoredState> state_in(const JsonField& list) {
  std::vector<StoredState> all;
  std::set<std::string> names;
  for (const JsonField& field : list.list()) {
    StoredState& state =
        all.emplace_back(spec_in(field, kind_in(field["kind"], TensorKind::constant)));
    claim(names, state.spec.name, field);
    state.frozen = field.flag("frozen");
    state.is_random_counter = field.flag("random_counter");
    if (state.is_random_counter && type_of(state.spec) != ir::Type{DType::i64, {}})
      field.refuse("is a random counter, and so must be i64[]");
    if (!field.has("aliases")) continue;
    for (const JsonField& alias : field["aliases"].list()) {
      claim(names, state.aliases.emplace_back(name_in(alias)), alias);
    }
  }
  return all;
}

std::vector<TensorSpec> specs_in(const JsonField& list, TensorKind kind) {
  std::vector<TensorSpec> specs;
  std::set<std::string> names;
  for (const JsonField& field : list.list()) {
    claim(names, specs.emplace_back(spec_in(field, kind)).name, field);
  }
  return specs;
}

// An input that is written may overlap no other, so only a constant can come in twice.
std::vector<TensorSpec> inputs_in(const JsonField& list, const Specs& arguments,
                                  const Specs& state) {
  std::vector<TensorSpec> inputs;
  std::map<TensorKind, std::set<std::string>> names;
  for (const JsonField& field : list.list()) {
    const TensorKind kind = kind_in(field["kind"], TensorKind::user_input);
    const std::string name = name_in(field["name"]);
    const Specs& known = kind == TensorKind::user_input ? arguments : state;
    const auto found = known.find(name);
    if (found == known.end() || found->second.kind != kind) {
      field.refuse(
          fmt::format("names the {} {:?}, but there is none", gradatim::to_string(kind), name));
    }
    if (kind != TensorKind::constant) claim(names[kind], name, field);
    inputs.push_back(found->second);
  }
  return inputs;
}

StoredGraph graph_in(const JsonField& field, const Specs& state) {
  Signature signature{name_in(field["entry"]), specs_in(field["arguments"], TensorKind::user_input),
                      specs_in(field["results"], TensorKind::result)};
  Specs arguments;
  for (const TensorSpec& argument : signature.arguments) arguments.emplace(argument.name, argument);
  signature.inputs = inputs_in(field["inputs"], arguments, state);
  for (const JsonField& name : field["writes"].list()) signature.writes.push_back(name_in(name));
  return {std::move(signature), field.flag("no_gradient")};
}

int version_in(const JsonField& root) {
  if (!root.has("format") || root["format"].text() != kFormat)
    fail("it is not that of a step file");
  const std::int64_t found = root["version"].count();
  if (found == 0) root["version"].refuse("must be at least 1");
  if (found > kVersion) {
    fail(
        "it is of version {}, and Gradatim {} reads up to version {}; load it with a newer "
        "Gradatim",
        found, version(), kVersion);
  }
  return static_cast<int>(found);
}

DType precision_in(const JsonField& field) {
  const std::optional<DType> dtype = parse_dtype(field.text());
  if (!dtype || (*dtype != DType::f32 && *dtype != DType::bf16))
    field.refuse("must be f32 or bf16");
  return *dtype;
}

// ---- Writing

using Json = nlohmann::ordered_json;

Json to_json(const TensorSpec& spec) {
  return {{"name", spec.name}, {"dtype", gradatim::to_string(spec.dtype)}, {"shape", spec.shape}};
}

Json to_json(const StoredState& state) {
  Json json = to_json(state.spec);
  json["kind"] = gradatim::to_string(state.spec.kind);
  if (!state.aliases.empty()) json["aliases"] = state.aliases;
  if (state.frozen) json["frozen"] = true;
  if (state.is_random_counter) json["random_counter"] = true;
  return json;
}

Json list_of(const auto& items) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(to_json(item));
  return list;
}

Json graph_json(const StoredGraph& graph) {
  const Signature& signature = graph.signature;
  Json inputs = Json::array();
  for (const TensorSpec& input : signature.inputs) {
    inputs.push_back({{"kind", gradatim::to_string(input.kind)}, {"name", input.name}});
  }
  Json json = {{"entry", signature.entry},
               {"arguments", list_of(signature.arguments)},
               {"results", list_of(signature.results)},
               {"inputs", inputs},
               {"writes", signature.writes}};
  if (graph.no_gradient) json["no_gradient"] = true;
  return json;
}

}  // namespace

Manifest parse_manifest(std::string_view text) {
  const nlohmann::json document = parse_json(text, kMaxDepth);
  const JsonField root(document);
  const int version = version_in(root);

  Manifest manifest{.state = state_in(root["state"]), .version = version};
  if (version >= kFirstVersionWithDefaults) {
    if (root.has("precision")) manifest.precision = precision_in(root["precision"]);
    if (root.has("memory_budget")) manifest.memory_budget = root["memory_budget"].count();
  }
  Specs state;
  for (const StoredState& stored : manifest.state) state.emplace(stored.spec.name, stored.spec);

  const std::vector<JsonField> graphs = root["graphs"].list();
  if (graphs.empty() || graphs.size() > kMaxSignatures) {
    fail("it has {} graphs, but must have from 1 to {}", graphs.size(), kMaxSignatures);
  }
  std::set<std::string> calls;
  for (const JsonField& field : graphs) {
    const Signature& signature = manifest.graphs.emplace_back(graph_in(field, state)).signature;
    claim(calls, signature.entry + to_string(types_of(signature.arguments)), field);
  }
  return manifest;
}

std::string print(const Manifest& manifest) {
  Json graphs = Json::array();
  for (const StoredGraph& graph : manifest.graphs) graphs.push_back(graph_json(graph));
  Json root = {{"format", kFormat}, {"version", manifest.version}};
  if (manifest.precision != DType::f32) root["precision"] = gradatim::to_string(manifest.precision);
  if (manifest.memory_budget > 0) root["memory_budget"] = manifest.memory_budget;
  root["state"] = list_of(manifest.state);
  root["graphs"] = graphs;
  return root.dump(2) + "\n";
}

int least_version(const ir::Graph& graph) {
  int version = 1;
  for (const ir::Op& op : graph.ops()) {
    if (op.kind == ir::OpKind::mark_sharding) version = std::max(version, 2);
    if (op.kind == ir::OpKind::atan2 || op.kind == ir::OpKind::sort) version = std::max(version, 3);
    if (op.body) version = std::max(version, least_version(op.body->graph));
    if (op.kind == ir::OpKind::composite &&
        std::ranges::count(op.body->graph.ops(), ir::OpKind::scan, &ir::Op::kind) > 0) {
      version = std::max(version, 3);
    }
    const auto has = [&](const char* name) { return op.attributes.find(name) != nullptr; };
    if (op.kind == ir::OpKind::composite && op.attributes.text("name").starts_with("attention") &&
        (has("sliding_window") || has("packed") || has("half"))) {
      version = std::max(version, 3);
    }
  }
  return version;
}

void set_defaults(Manifest& manifest, DType precision, std::int64_t memory_budget) {
  manifest.precision = precision;
  manifest.memory_budget = memory_budget;
  if (precision != DType::f32 || memory_budget > 0)
    manifest.version = std::max(manifest.version, kFirstVersionWithDefaults);
}

void check_name(std::string_view name) {
  if (name.empty() || name.size() > kMaxNameBytes) {
    fail("a name has {} bytes, but must have from 1 to {}", name.size(), kMaxNameBytes);
  }
  const auto spelled = [&](Json::error_handler_t on_bad_bytes) {
    return Json(name).dump(-1, ' ', false, on_bad_bytes);
  };
  if (std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == 0x7f; }) ||
      spelled(Json::error_handler_t::ignore) != spelled(Json::error_handler_t::replace)) {
    fail("the name {:?} must be UTF-8, with no control character", name);
  }
}

std::vector<ir::Type> types_of(std::span<const TensorSpec> specs) {
  std::vector<ir::Type> types;
  for (const TensorSpec& spec : specs) types.push_back(type_of(spec));
  return types;
}

std::string to_string(std::span<const ir::Type> types) {
  std::vector<std::string> names;
  for (const ir::Type& type : types) names.push_back(ir::to_string(type));
  return fmt::format("({})", fmt::join(names, ", "));
}

}  // namespace gstep
}  // namespace gradatim
