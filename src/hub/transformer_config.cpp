#include "hub/transformer_config.h"

#include <array>
#include <cmath>

#include "hub/families.h"

namespace gradatim::hub {
namespace {

using Scaling = nn::RopeScaling;

// In the order of each enum.
constexpr std::array kRopeTypes = {"default", "linear", "llama3", "yarn", "longrope"};
constexpr std::array kLayerTypes = {"full_attention", "sliding_attention", "linear_attention"};

Scaling::Type read_rope_type(const Section& rope) {
  const std::string key = rope.has("rope_type") ? "rope_type" : "type";
  if (!rope.has(key) && rope.has("factor")) rope.reject("rope_type", "a factor needs one");
  if (!rope.has(key)) return Scaling::Type::none;
  // The first Phi-3 models have longrope under older names.
  if (rope.has("long_factor") && (rope.at(key) == "su" || rope.at(key) == "yarn"))
    return Scaling::Type::longrope;
  rope.allow_only(key, {"default", "linear", "llama3", "yarn", "longrope"});
  return static_cast<Scaling::Type>(std::ranges::find(kRopeTypes, rope.at(key).get<std::string>()) -
                                    kRopeTypes.begin());
}

std::vector<double> read_factors(const Section& rope, const std::string& key) {
  const auto is_factor = [](const nlohmann::json& x) { return x.is_number() && x > 0; };
  if (!rope.has(key) || !rope.at(key).is_array() || !std::ranges::all_of(rope.at(key), is_factor))
    rope.reject(key, "must be a list of positive numbers");
  return rope.at(key).get<std::vector<double>>();
}

void read_yarn(const Section& rope, Scaling& s) {
  s.beta_fast = rope.positive("beta_fast", s.beta_fast);
  s.beta_slow = rope.positive("beta_slow", s.beta_slow);
  s.truncate = rope.flag("truncate", s.truncate);
  const auto is_given = [&](const char* key) { return rope.has(key) && rope.at(key) != 0; };
  if (s.attention_factor || !is_given("mscale") || !is_given("mscale_all_dim")) return;
  const auto scale = [&](const char* key) {
    return 1 + rope.positive(key) * std::log(std::max(s.factor, 1.0)) / 10;
  };
  s.attention_factor = scale("mscale") / scale("mscale_all_dim");
}

}  // namespace

void read_sizes(const Section& file, nn::TransformerConfig& config) {
  auto& c = config;
  c.vocab_size = file.integer("vocab_size").value_or(c.vocab_size);
  c.hidden_size = file.integer("hidden_size").value_or(c.hidden_size);
  c.intermediate_size = file.integer("intermediate_size").value_or(c.intermediate_size);
  c.num_hidden_layers =
      file.integer("num_hidden_layers", 1, kMaxLayers).value_or(c.num_hidden_layers);
  c.num_attention_heads = file.integer("num_attention_heads").value_or(c.num_attention_heads);
  if (file.object().contains("num_key_value_heads")) {
    c.num_key_value_heads = file.integer("num_key_value_heads");
  }
  if (file.has("head_dim")) c.head_dim = file.integer("head_dim");
  c.tie_word_embeddings = file.flag("tie_word_embeddings", c.tie_word_embeddings);
  c.rms_norm_eps = file.fraction("rms_norm_eps", c.rms_norm_eps);
  c.attention_dropout = file.fraction("attention_dropout", c.attention_dropout);
  c.initializer_range = file.fraction("initializer_range", c.initializer_range);
  // As in PyTorch, a negative index counts from the end.
  if (const auto pad = file.integer("pad_token_id", -c.vocab_size, c.vocab_size - 1)) {
    c.pad_token_id = (*pad + c.vocab_size) % c.vocab_size;
  }
}

// Up to transformers 4 the base is at the top and the scaling is in rope_scaling. From 5 both are
// in rope_parameters, which may be nested again by the type of layer.
Section rope_section(const Section& file) {
  const bool old_style = !file.section("rope_scaling").object().empty();
  file.ignore({"rope_parameters", "original_max_position_embeddings"});
  Section rope = file.section(old_style ? "rope_scaling" : "rope_parameters");
  if (rope.has("full_attention")) return rope.section("full_attention");
  for (const auto& [key, value] : rope.object().items()) {
    if (value.is_object() && rope.is_unread(key))
      rope.reject(key, "this model has no rope settings for that type of layer");
  }
  return rope;
}

Scaling read_rope_scaling(const Section& file, const Section& rope, std::int64_t max_positions) {
  // Each type of scaling reads its own among these, and ignores the others.
  rope.ignore({"type", "rope_type", "rope_theta", "partial_rotary_factor", "factor",
               "low_freq_factor", "high_freq_factor", "original_max_position_embeddings", "mscale",
               "mscale_all_dim"});
  Scaling s{.type = read_rope_type(rope)};
  if (s.type == Scaling::Type::none) return s;
  const std::string key = "original_max_position_embeddings";
  const std::int64_t original =
      file.integer(key).value_or(rope.integer(key).value_or(max_positions));
  s.original_max_position_embeddings = original;
  if (s.type == Scaling::Type::linear || s.type == Scaling::Type::llama3) {
    s.factor = rope.positive("factor");
  } else {
    s.factor =
        rope.positive("factor", static_cast<double>(max_positions) / static_cast<double>(original));
    if (rope.has("attention_factor")) s.attention_factor = rope.positive("attention_factor");
  }

  if (s.type == Scaling::Type::llama3) {
    s.low_freq_factor = rope.positive("low_freq_factor");
    s.high_freq_factor = rope.positive("high_freq_factor");
    if (s.high_freq_factor <= s.low_freq_factor)
      rope.reject("high_freq_factor", "must be above low_freq_factor");
  } else if (s.type == Scaling::Type::yarn) {
    read_yarn(rope, s);
  } else if (s.type == Scaling::Type::longrope) {
    s.short_factor = read_factors(rope, "short_factor");
    s.long_factor = read_factors(rope, "long_factor");
  }
  return s;
}

std::int64_t read_rope(const Section& file, std::int64_t usual_positions,
                       nn::TransformerConfig& config) {
  const std::int64_t positions = file.integer("max_position_embeddings").value_or(usual_positions);
  const Section rope = rope_section(file);
  file.allow_only("rope_interleaved", {false});
  config.rope_theta = rope.positive("rope_theta", file.positive("rope_theta", config.rope_theta));
  const std::string part = "partial_rotary_factor";
  config.partial_rotary_factor =
      rope.fraction(part, file.fraction(part, config.partial_rotary_factor));
  const Scaling& s = config.rope_scaling = read_rope_scaling(file, rope, positions);
  if (s.type != Scaling::Type::yarn) return positions;
  // Qwen's model cards have users add the scaling, and leave the number of positions as it was.
  const double stretched = s.factor * static_cast<double>(s.original_max_position_embeddings);
  return std::max(positions,
                  static_cast<std::int64_t>(std::min<double>(stretched, Section::kMaxExtent)));
}

std::optional<std::int64_t> read_window(const Section& file, std::optional<std::int64_t> usual) {
  return file.object().contains("sliding_window") ? file.integer("sliding_window") : usual;
}

void read_layer_types(const Section& file, nn::LayerType other,
                      const std::function<bool(std::int64_t)>& is_other,
                      nn::TransformerConfig& config) {
  const std::string key = "layer_types";
  const char* name = kLayerTypes.at(static_cast<std::size_t>(other));
  const bool is_listed = file.is_set(key);
  const auto is_full = [](const nlohmann::json& type) { return type == kLayerTypes[0]; };
  config.layer_types.assign(config.num_hidden_layers, nn::LayerType::full_attention);
  if (is_listed && std::ranges::all_of(file.at(key), is_full)) return;
  if (is_listed &&
      (!file.at(key).is_array() || std::ssize(file.at(key)) != config.num_hidden_layers))
    file.reject(key, fmt::format("must list the types of {} layers", config.num_hidden_layers));
  for (std::int64_t i = 0; i < config.num_hidden_layers; ++i) {
    if (is_listed ? is_full(file.at(key)[i]) : !is_other(i)) continue;
    if (is_listed && file.at(key)[i] != name)
      file.reject(key, fmt::format("layer {} is of a type that this model does not have", i));
    if (other == nn::LayerType::sliding_attention && !config.sliding_window)
      file.reject("sliding_window", fmt::format("layer {} slides, and so needs one", i));
    config.layer_types[i] = other;
  }
}

}  // namespace gradatim::hub
