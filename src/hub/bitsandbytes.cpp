#include "hub/bitsandbytes.h"

#include <array>

#include "base/shape.h"
#include "hub/model_config.h"
#include "hub/multimodal.h"
#include "hub/section.h"

namespace gradatim::hub {
namespace {

using nlohmann::json;
using nn::Nf4Weight;

constexpr const char* kDescription = ".quant_state.bitsandbytes__nf4";
constexpr auto kStateSuffixes = std::to_array<std::string_view>(
    {kDescription, ".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map"});

// A packed weight's description, which is JSON in a tensor of bytes.
class Description {
 public:
  Description(const Weights& weights, const std::string& name)
      : contents_(parse(weights, name + kDescription)),
        section_(contents_,
                 fmt::format("{}: in {}{}, ", weights.source().string(), name, kDescription)) {}
  Description(const Description&) = delete;

  const Section* operator->() const { return &section_; }

 private:
  static json parse(const Weights& weights, const std::string& name) {
    constexpr std::size_t kMaxBytes = 1024;
    json parsed;
    if (weights.info(name).size_in_bytes() <= kMaxBytes) {
      const std::vector<std::byte> bytes = weights.read(name);
      parsed =
          json::parse(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()),
                      nullptr, /*allow_exceptions=*/false);
    }
    if (parsed.is_object()) return parsed;
    fail("{}: {} describes no quantized weight; download or save the model again",
         weights.source().string(), name);
  }

  json contents_;
  Section section_;
};

template <class T>
std::vector<T> read_elements(const Weights& weights, const std::string& name, std::int64_t count) {
  const safetensors::TensorInfo info = weights.info(name);
  if (info.dtype != dtype_of<T> || numel(info.shape) != count) {
    fail("{}: {} is {}{}, but should hold {} of {}; download or save the model again",
         weights.source().string(), name, to_string(info.dtype), to_string(info.shape), count,
         to_string(dtype_of<T>));
  }
  std::vector<T> elements(count);
  weights.read(name, std::as_writable_bytes(std::span(elements)));
  return elements;
}

// Under double quantization, the scales less an offset are in 8 bits, with scales of their own.
std::vector<float> read_scales(const Weights& weights, const std::string& name,
                               std::int64_t count) {
  const Description description(weights, name);
  const std::optional<std::int64_t> block = description->integer("nested_blocksize");
  if (!block) return read_elements<float>(weights, name + ".absmax", count);

  if (!description->has("nested_offset") || !description->at("nested_offset").is_number())
    description->reject("nested_offset", "must be a number");
  const auto offset = description->at("nested_offset").get<float>();
  const auto codes = read_elements<std::uint8_t>(weights, name + ".absmax", count);
  const auto levels = read_elements<float>(weights, name + ".nested_quant_map", 256);
  const auto outer =
      read_elements<float>(weights, name + ".nested_absmax", ceil_div(count, *block));
  std::vector<float> scales(count);
  for (std::int64_t i = 0; i < count; ++i)
    scales[i] = levels[codes[i]] * outer[i / *block] + offset;
  return scales;
}

}  // namespace

bool QuantizationConfig::skips(const std::string& path) const {
  return std::ranges::any_of(skipped, [&](const std::string& module) {
    return path.starts_with(module + ".") || path.ends_with(module);
  });
}

QuantizationConfig read_quantization_config(const Section& section) {
  const auto expect = [&](const char* key, const json& value) {
    if (section.has(key) && section.at(key) == value) return;
    section.reject(key,
                   "of quantized models Gradatim reads only those in bitsandbytes' 4-bit NF4; name "
                   "the model that this one was made from, and add model.quantize=nf4");
  };
  // The earliest files name no method.
  if (section.has("quant_method")) expect("quant_method", "bitsandbytes");
  expect("load_in_4bit", true);
  expect("bnb_4bit_quant_type", "nf4");

  const std::string key = "llm_int8_skip_modules";
  if (!section.has(key)) return {};
  if (!section.at(key).is_array() || !std::ranges::all_of(section.at(key), &json::is_string))
    section.reject(key, "must be a list of modules' names");
  auto skipped = section.at(key).get<std::vector<std::string>>();
  for (std::string& name : skipped) name = name_in_text_model(name).value_or(name);
  return {skipped};
}

std::string nf4_config_text() {
  const json config = {
      {"bnb_4bit_quant_type", "nf4"}, {"load_in_4bit", true}, {"quant_method", "bitsandbytes"}};
  return config.dump(2) + "\n";
}

bool is_packed(const Weights& weights, const std::string& name) {
  return weights.contains(name + kDescription);
}

bool is_quantization_state(const Weights& weights, const std::string& name) {
  return std::ranges::any_of(kStateSuffixes, [&](std::string_view suffix) {
    return name.ends_with(suffix) &&
           is_packed(weights, name.substr(0, name.size() - suffix.size()));
  });
}

DType check_packed(const Weights& weights, const std::string& name, std::int64_t rows,
                   std::int64_t columns) {
  const Description description(weights, name);
  if (!description->has("shape") || description->at("shape") != json::array({rows, columns}))
    description->reject("shape", fmt::format("config.json makes it [{},{}]", rows, columns));
  description->allow_only("blocksize", {Nf4Weight::kBlockSize});
  description->allow_only("dtype", {"bfloat16", "float16", "float32"});
  return torch_dtype(description->object().value("dtype", json()));
}

Nf4Weight read_packed(const Weights& weights, const std::string& name, std::int64_t rows,
                      std::int64_t columns) {
  const auto& levels = Nf4Weight::kLevels;
  if (!std::ranges::equal(read_elements<float>(weights, name + ".quant_map", std::ssize(levels)),
                          levels)) {
    fail("{}: {}.quant_map does not hold NF4's levels; download or save the model again",
         weights.source().string(), name);
  }
  // For sharding, the same bytes may be declared as a wider type, and padded to a whole element.
  const std::vector<std::byte> bytes = weights.read(name);
  const std::int64_t size = ceil_div(rows * columns, 2);
  const auto element = static_cast<std::int64_t>(size_of(weights.info(name).dtype));
  if (std::ssize(bytes) != ceil_div(size, element) * element) {
    fail("{}: {} has {} bytes and not {}; download or save the model again",
         weights.source().string(), name, bytes.size(), size);
  }
  const std::int64_t blocks = ceil_div(rows * columns, Nf4Weight::kBlockSize);
  return Nf4Weight::from_bitsandbytes(from_bytes(std::span(bytes).first(size), DType::u8, {size}),
                                      tensor(read_scales(weights, name, blocks), {blocks}), rows,
                                      columns);
}

}  // namespace gradatim::hub
