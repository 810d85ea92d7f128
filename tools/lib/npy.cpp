#include "lib/npy.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <functional>
#include <numeric>

#include "base/error.hpp"
#include "os/files.hpp"

namespace fp4jit {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::int64_t kMaxFileBytes = std::int64_t{1} << 40;
constexpr std::size_t kMaxAxes = 32;

struct TypeInfo {
  std::string_view name;
  std::string_view descr;
  std::int64_t bytes;
};

// In the order of NpyType.
constexpr std::array<TypeInfo, 5> kTypes{
    {{"uint8", "|u1", 1}, {"uint16", "<u2", 2}, {"float16", "<f2", 2}, {"float32", "<f4", 4}, {"float64", "<f8", 8}}};

const TypeInfo& info(NpyType type) { return kTypes.at(static_cast<std::size_t>(type)); }

class Reader {
 public:
  Reader(const std::filesystem::path& path, std::string_view contents) : path_(path), rest_(contents) {}

  NpyArray read() {
    const std::string_view data = split_off_data();
    parse_header();
    std::int64_t bytes = info(array_.type).bytes;
    for (const std::int64_t size : array_.shape) {
      if (size > kMaxFileBytes / bytes) refuse(fmt::format("its shape {} is too large", shape_text(array_)));
      bytes *= std::max<std::int64_t>(size, 1);
    }
    bytes = array_.count() * info(array_.type).bytes;
    if (std::ssize(data) != bytes) {
      refuse(fmt::format("it holds {} bytes of data, but {} of shape {} needs {}", data.size(), name_of(array_.type),
                         shape_text(array_), bytes));
    }
    array_.data.assign(data.begin(), data.end());
    if (column_major_) transpose(data);
    return std::move(array_);
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    fail(ErrorCode::bad_file, "cannot read {}: {}; write it with numpy.save", path_.string(), why);
  }

  // Leaves the header in rest_.
  std::string_view split_off_data() {
    if (rest_.size() < 12 || !rest_.starts_with(kMagic)) refuse("it is no .npy file");
    const int version = static_cast<std::uint8_t>(rest_[6]);
    if (version < 1 || version > 3) refuse(fmt::format("its .npy version is {}, not 1, 2 or 3", version));
    const std::size_t length_bytes = version == 1 ? 2 : 4;
    std::uint32_t length = 0;
    std::memcpy(&length, rest_.data() + 8, length_bytes);
    rest_.remove_prefix(8 + length_bytes);
    if (length > rest_.size()) refuse("its header is cut short");
    const std::string_view data = rest_.substr(length);
    rest_ = rest_.substr(0, length);
    return data;
  }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void require(bool holds) const {
    if (!holds) refuse("its header is damaged");
  }

  std::string_view quoted() {
    const bool single = take("'");
    require(single || take("\""));
    const std::size_t end = rest_.find(single ? '\'' : '"');
    require(end != std::string_view::npos);
    const std::string_view text = rest_.substr(0, end);
    require(std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }));
    rest_.remove_prefix(end + 1);
    return text;
  }

  // Items between commas, of which the last is optional.
  void sequence(std::string_view open, std::string_view close, const std::function<void()>& item) {
    require(take(open));
    for (bool more = true; !take(close); more = take(",")) {
      require(more);
      item();
    }
  }

  void parse_type() {
    const std::string_view descr = take("[") ? "a record" : quoted();
    const auto* found = std::ranges::find(kTypes, descr == "<u1" ? "|u1" : descr, &TypeInfo::descr);
    if (descr.ends_with("V2")) refuse("its type is two raw bytes; if they are bf16, pass array.view(numpy.uint16)");
    if (found == kTypes.end()) {
      refuse(fmt::format("its type is {:.20}, not little-endian uint8, uint16 (bf16 bits), float16 or float32", descr));
    }
    array_.type = static_cast<NpyType>(found - kTypes.begin());
  }

  void parse_size() {
    std::int64_t size = -1;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    require(error == std::errc() && size >= 0 && array_.shape.size() < kMaxAxes);
    rest_.remove_prefix(end - rest_.data());
    array_.shape.push_back(size);
  }

  void parse_header() {
    std::vector<std::string_view> keys;
    sequence("{", "}", [&] {
      const std::string_view key = quoted();
      require(take(":") && std::ranges::find(keys, key) == keys.end());
      keys.push_back(key);
      if (key == "descr") {
        parse_type();
      } else if (key == "shape") {
        sequence("(", ")", [&] { parse_size(); });
      } else {
        column_major_ = take("True");
        require(key == "fortran_order" && (column_major_ || take("False")));
      }
    });
    require(keys.size() == 3 && take("") && rest_.empty());
  }

  void transpose(std::string_view data) {
    const std::int64_t width = info(array_.type).bytes;
    const std::int64_t count = array_.count();
    for (std::int64_t source = 0; source < count; ++source) {
      std::int64_t rest = source;
      std::int64_t target = 0;
      for (const std::int64_t size : array_.shape) {
        target = target * size + rest % size;
        rest /= size;
      }
      std::memcpy(array_.data.data() + target * width, data.data() + source * width, width);
    }
  }

  const std::filesystem::path& path_;
  std::string_view rest_;
  NpyArray array_;
  bool column_major_ = false;
};

}  // namespace

std::int64_t NpyArray::count() const {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

std::string_view name_of(NpyType type) { return info(type).name; }

NpyType npy_type_of(DType dtype) {
  switch (dtype) {
    case DType::bf16: return NpyType::uint16;
    case DType::fp16: return NpyType::float16;
    case DType::fp32: return NpyType::float32;
    case DType::fp4:
    case DType::fp8: break;
  }
  return NpyType::uint8;
}

std::optional<DType> dtype_of(NpyType type) {
  for (const DType dtype : {DType::bf16, DType::fp16, DType::fp32, DType::fp4}) {
    if (npy_type_of(dtype) == type) return dtype;
  }
  return std::nullopt;
}

std::string shape_text(const NpyArray& array) {
  std::string sizes;
  for (const std::int64_t size : array.shape) sizes += fmt::format("{}{}", sizes.empty() ? "" : ", ", size);
  return fmt::format("({}{})", sizes, array.shape.size() == 1 ? "," : "");
}

NpyArray read_npy(const std::filesystem::path& path) { return Reader(path, read_file(path, kMaxFileBytes)).read(); }

std::string npy_contents(const NpyArray& array) {
  if (std::ssize(array.data) != array.count() * info(array.type).bytes || array.shape.size() > kMaxAxes) {
    reject("{} bytes are no {} array of shape {}", array.data.size(), name_of(array.type), shape_text(array));
  }
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", info(array.type).descr,
                                   shape_text(array));
  // The format pads the header with spaces, so that the data starts at a multiple of 64 bytes.
  constexpr std::size_t kPreamble = 10;
  header.append(63 - (kPreamble + header.size()) % 64, ' ') += '\n';
  std::string contents(kMagic);
  contents += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  contents += header;
  contents.append(array.data.begin(), array.data.end());
  return contents;
}

void write_npy(const std::filesystem::path& path, const NpyArray& array) {
  write_atomically(path, npy_contents(array));
}

}  // namespace fp4jit
