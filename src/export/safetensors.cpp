#include "export/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/shape.h"

namespace gradatim::safetensors {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::int64_t kLengthSize = 8;
// The reference implementation's limit.
constexpr std::uint64_t kMaxHeaderSize = 100'000'000;
constexpr const char* kMetadataKey = "__metadata__";

// In the order of the enum.
constexpr std::array<std::string_view, 8> kDTypeNames = {"BOOL", "U8",   "I32", "I64",
                                                         "F16",  "BF16", "F32", "F64"};

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kDTypeNames, name);
  if (found == kDTypeNames.end()) return std::nullopt;
  return static_cast<DType>(found - kDTypeNames.begin());
}

// Names what people most often have in place of a safetensors file.
void check_signature(std::string_view start) {
  if (start == "version ") {
    fail("it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
  }
  // A real length ends in zero bytes, whatever it starts with.
  if (start.back() == '\0') return;
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\x02")) {
    fail("it is a PyTorch checkpoint; save it again as safetensors");
  }
  if (start.starts_with("GGUF")) fail("it is a GGUF file; use the model's safetensors weights");
  if (start.starts_with('<')) fail("it is a web page; download the file itself");
}

std::string read_header(std::istream& file, std::int64_t file_size) {
  std::array<char, kLengthSize> start{};
  if (!file.read(start.data(), start.size())) {
    fail("it is truncated, at {} bytes; download or save it again", file_size);
  }
  check_signature({start.data(), start.size()});
  const auto size = std::bit_cast<std::uint64_t>(start);
  if (size > kMaxHeaderSize) {
    fail("it is not a safetensors file: its header would take {} bytes, and the limit is {}", size,
         kMaxHeaderSize);
  }
  std::string text;
  if (std::cmp_less_equal(size, file_size - kLengthSize)) text.resize(size);
  if (text.size() != size || !file.read(text.data(), std::ssize(text))) {
    fail("it is truncated inside its header, at {} bytes; download or save it again", file_size);
  }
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
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthSize), ' ');
  if (text.size() > kMaxHeaderSize) fail("its header is over {} bytes", kMaxHeaderSize);
  return text;
}

}  // namespace

std::size_t TensorInfo::size_in_bytes() const { return numel(shape) * size_of(dtype); }

Reader::Reader(std::filesystem::path path) : path_(std::move(path)) {
  try {
    std::error_code error;
    const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path_, error));
    if (error) fail("{}", error.message());
    file_.open(path_, std::ios::binary);
    if (!file_) fail("{}", std::generic_category().message(errno));

    const std::string header = read_header(file_, size);
    data_start_ = kLengthSize + std::ssize(header);
    parse_header(header);
    check_layout(size - data_start_);
  } catch (const Json::exception&) {
    fail("cannot read {}: its header is not valid JSON; download or save it again", path_.string());
  } catch (const Error& error) {
    fail("cannot read {}: {}", path_.string(), error.what());
  }
}

void Reader::add_entry(const std::string& name, const Json& fields) {
  const auto dtype = fields.find("dtype");
  if (dtype == fields.end() || !dtype->is_string()) fail("tensor '{}' has no dtype", name);
  const Shape shape = counts_in(fields, "shape", name);
  check_shape_of(name, shape);
  const std::vector<std::int64_t> offsets = counts_in(fields, "data_offsets", name);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail("the data_offsets of tensor '{}' are not a start and an end", name);
  }
  const Entry entry = {dtype->get<std::string>(), shape, offsets[0], offsets[1]};
  if (const auto known = dtype_named(entry.dtype)) {
    const std::size_t size = numel(shape) * size_of(*known);
    if (std::cmp_not_equal(size, entry.end - entry.begin)) {
      fail("tensor '{}' has {} bytes, but {}{} takes {}", name, entry.end - entry.begin,
           to_string(*known), to_string(shape), size);
    }
  }
  entries_.emplace(name, entry);
}

// Takes each entry as the parser finishes it, since a finished object hides a repeated name.
void Reader::parse_header(const std::string& text) {
  using Event = Json::parse_event_t;
  if (!text.starts_with('{')) fail("it is not a safetensors file: its header is no JSON object");
  std::set<std::string> seen;
  std::string name;
  std::ignore = Json::parse(text, [&](int depth, Event event, const Json& value) {
    if (depth != 1 || event == Event::object_start) return true;
    if (event == Event::key) {
      name = value.get<std::string>();
      if (!seen.insert(name).second) fail("its header lists '{}' twice", name);
      return true;
    }
    if (name == kMetadataKey && value.is_null()) return false;
    if (event != Event::object_end) fail("the entry for '{}' is not a JSON object", name);
    if (name == kMetadataKey) {
      metadata_ = parse_metadata(value);
    } else {
      add_entry(name, value);
    }
    return false;
  });
}

// The tensors must tile the data exactly.
void Reader::check_layout(std::int64_t data_size) const {
  std::vector<std::tuple<std::int64_t, std::int64_t, std::string_view>> ranges;
  ranges.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) ranges.emplace_back(entry.begin, entry.end, name);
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

std::vector<std::string> Reader::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

TensorInfo Reader::info(const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) fail("{} has no tensor '{}'", path_.string(), name);
  const std::optional<DType> dtype = dtype_named(entry->second.dtype);
  if (!dtype) {
    fail("tensor '{}' in {} has the unsupported dtype {}; convert it to F32, BF16 or F16", name,
         path_.string(), entry->second.dtype);
  }
  return {name, *dtype, entry->second.shape};
}

std::vector<std::byte> Reader::read(const std::string& name) const {
  const TensorInfo tensor = info(name);
  std::vector<std::byte> bytes(tensor.size_in_bytes());
  file_.clear();
  file_.seekg(data_start_ + entries_.at(name).begin);
  if (!file_.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
    fail("cannot read tensor '{}': {} has changed since it was opened", name, path_.string());
  }
  // Any byte but 0 is true, and compiled code expects 1.
  if (tensor.dtype == DType::boolean) {
    for (std::byte& element : bytes) element = std::min(element, std::byte{1});
  }
  return bytes;
}

void write(const std::filesystem::path& path, const std::vector<TensorInfo>& tensors,
           const TensorSource& source, Metadata metadata) {
  metadata.emplace("format", "pt");
  std::string header;
  try {
    header = make_header(tensors, metadata);
  } catch (const Json::exception&) {
    fail("cannot write {}: names and metadata must be UTF-8", path.string());
  } catch (const Error& error) {
    fail("cannot write {}: {}", path.string(), error.what());
  }

  write_file(path, [&](std::ostream& out) {
    const auto length = std::bit_cast<std::array<char, kLengthSize>>(std::uint64_t{header.size()});
    out.write(length.data(), length.size()) << header;
    for (const std::size_t index : storage_order(tensors)) {
      if (!out) return;
      std::vector<std::byte> bytes(tensors[index].size_in_bytes());
      source(index, bytes);
      out.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    }
  });
}

}  // namespace gradatim::safetensors
