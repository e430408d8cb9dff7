#include "export/safetensors_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/shape.h"

namespace gradatim::safetensors {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::int64_t kLengthSize = 8;
// The reference implementation's limit.
constexpr std::uint64_t kMaxHeaderSize = 100'000'000;
// A valid header needs three levels. Each costs the parser far more than its one byte.
constexpr int kMaxDepth = 16;
constexpr const char* kMetadataKey = "__metadata__";

// In the order of the enum.
constexpr std::array<std::string_view, 8> kDTypeNames = {"BOOL", "U8",   "I32", "I64",
                                                         "F16",  "BF16", "F32", "F64"};

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kDTypeNames, name);
  if (found == kDTypeNames.end()) return std::nullopt;
  return static_cast<DType>(found - kDTypeNames.begin());
}

// Recognizes the formats that are most often mistaken for a safetensors file.
void check_signature(std::string_view start) {
  if (start == "version ") {
    fail("it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
  }
  // A real length ends in zero bytes, whatever it starts with.
  if (start.back() == '\0') return;
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\x02")) {
    fail(
        "it is a PyTorch checkpoint, to be saved again as safetensors; or a step file, which "
        "load() opens");
  }
  if (start.starts_with("GGUF")) fail("it is a GGUF file; use the model's safetensors weights");
  if (start.starts_with('<')) fail("it is a web page; download the file itself");
}

std::string read_text(const ReadNext& read, std::int64_t file_size) {
  if (file_size < kLengthSize) {
    fail("it is truncated, at {} bytes; download or save it again", file_size);
  }
  std::array<char, kLengthSize> start{};
  read(std::as_writable_bytes(std::span(start)));
  check_signature({start.data(), start.size()});

  const auto size = std::bit_cast<std::uint64_t>(start);
  if (size > kMaxHeaderSize) {
    fail("it is not a safetensors file: its header would take {} bytes, and the limit is {}", size,
         kMaxHeaderSize);
  }
  if (std::cmp_greater(size, file_size - kLengthSize)) {
    fail("it is truncated inside its header, at {} bytes; download or save it again", file_size);
  }
  std::string text(size, ' ');
  read(std::as_writable_bytes(std::span(text)));
  return text;
}

std::vector<std::int64_t> counts_in(const Json& entry, const char* field, const std::string& name) {
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() && std::in_range<std::int64_t>(value.get<std::uint64_t>());
  };
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() || !std::ranges::all_of(*list, is_count)) {
    fail("the {} of tensor '{}' is not a list of whole numbers", field, name);
  }
  return list->get<std::vector<std::int64_t>>();
}

void check_shape_of(const std::string& name, const Shape& shape) {
  try {
    check_shape(shape);
  } catch (const Error& error) {
    fail("tensor '{}': {}", name, error.what());
  }
}

Metadata parse_metadata(const Json& object) {
  if (!std::ranges::all_of(object, &Json::is_string)) {
    fail("its {} holds something other than strings", kMetadataKey);
  }
  return object.get<Metadata>();
}

Entry parse_entry(const std::string& name, const Json& fields) {
  const auto dtype = fields.find("dtype");
  if (dtype == fields.end() || !dtype->is_string()) fail("tensor '{}' has no dtype", name);
  const Shape shape = counts_in(fields, "shape", name);
  check_shape_of(name, shape);
  const std::vector<std::int64_t> offsets = counts_in(fields, "data_offsets", name);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail("the data_offsets of tensor '{}' are not a start and an end", name);
  }
  const std::string spelled = dtype->get<std::string>();
  Entry entry = {spelled, dtype_named(spelled), shape, offsets[0], offsets[1]};
  if (const auto known = entry.dtype) {
    const std::size_t size = numel(shape) * size_of(*known);
    if (std::cmp_not_equal(size, entry.end - entry.begin)) {
      fail("tensor '{}' has {} bytes, but {}{} takes {}", name, entry.end - entry.begin,
           to_string(*known), to_string(shape), size);
    }
  }
  return entry;
}

// Takes each entry as the parser finishes it, since a finished object hides a repeated name.
Header parse_header(const std::string& text) {
  using Event = Json::parse_event_t;
  if (!text.starts_with('{')) fail("it is not a safetensors file: its header is no JSON object");
  Header header{.size = kLengthSize + std::ssize(text)};
  std::set<std::string> seen;
  std::string name;
  std::ignore = Json::parse(text, [&](int depth, Event event, const Json& value) {
    if (depth > kMaxDepth) fail("its header nests more than {} deep", kMaxDepth);
    if (depth != 1 || event == Event::object_start) return true;
    if (event == Event::key) {
      name = value.get<std::string>();
      if (!seen.insert(name).second) fail("its header lists '{}' twice", name);
      return true;
    }
    if (name == kMetadataKey && value.is_null()) return false;
    if (event != Event::object_end) fail("the entry for '{}' is not a JSON object", name);
    if (name == kMetadataKey) {
      header.metadata = parse_metadata(value);
    } else {
      header.entries.emplace(name, parse_entry(name, value));
    }
    return false;
  });
  return header;
}

// The tensors must tile the data exactly.
void check_layout(const std::map<std::string, Entry>& entries, std::int64_t data_size) {
  std::vector<std::tuple<std::int64_t, std::int64_t, std::string_view>> ranges;
  ranges.reserve(entries.size());
  for (const auto& [name, entry] : entries) ranges.emplace_back(entry.begin, entry.end, name);
  std::ranges::sort(ranges);

  std::int64_t covered = 0;
  std::string_view previous;
  for (const auto& [begin, end, name] : ranges) {
    if (begin < covered) fail("tensors '{}' and '{}' overlap", previous, name);
    if (begin > covered) fail("there is a gap before tensor '{}'", name);
    covered = end;
    previous = name;
  }
  if (covered > data_size) {
    fail("it is truncated, with {} of its {} bytes of tensors; download or save it again",
         data_size, covered);
  }
  if (covered < data_size) fail("{} bytes follow its last tensor", data_size - covered);
}

}  // namespace

std::size_t TensorInfo::size_in_bytes() const { return numel(shape) * size_of(dtype); }

Header read_header(const ReadNext& read, std::int64_t file_size) {
  try {
    Header header = parse_header(read_text(read, file_size));
    check_layout(header.entries, file_size - header.size);
    return header;
  } catch (const Json::exception&) {
    fail("its header is not valid JSON; download or save it again");
  }
}

// Wider elements go first, which leaves every tensor aligned with no gaps between them.
std::vector<std::size_t> storage_order(const std::vector<TensorInfo>& tensors) {
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](std::size_t index) { return size_of(tensors[index].dtype); });
  return order;
}

std::string make_header(const std::vector<TensorInfo>& tensors, const Metadata& metadata) {
  Json header = {{kMetadataKey, metadata}};
  std::size_t offset = 0;
  for (const std::size_t index : storage_order(tensors)) {
    const TensorInfo& tensor = tensors[index];
    if (header.contains(tensor.name)) fail("the name '{}' is used twice", tensor.name);
    check_shape_of(tensor.name, tensor.shape);
    const std::size_t begin = std::exchange(offset, offset + tensor.size_in_bytes());
    header[tensor.name] = {{"dtype", kDTypeNames.at(static_cast<std::size_t>(tensor.dtype))},
                           {"shape", tensor.shape},
                           {"data_offsets", {begin, offset}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception&) {
    fail("names and metadata must be UTF-8");
  }
  text.resize(round_up(std::ssize(text), kLengthSize), ' ');
  if (text.size() > kMaxHeaderSize) fail("its header is over {} bytes", kMaxHeaderSize);
  const auto length = std::bit_cast<std::array<char, kLengthSize>>(std::uint64_t{text.size()});
  return std::string(length.data(), length.size()) + text;
}

void normalize(DType dtype, std::span<std::byte> elements) {
  if (dtype != DType::boolean) return;
  for (std::byte& element : elements) element = std::min(element, std::byte{1});
}

}  // namespace gradatim::safetensors
