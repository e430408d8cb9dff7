#include "hub/etag.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <fstream>
#include <memory>
#include <vector>

#include "base/error.h"

namespace gradatim::hub {
namespace {

constexpr std::size_t kSha1Digits = 40;
constexpr std::size_t kSha256Digits = 64;

class Digest {
 public:
  explicit Digest(const EVP_MD* kind) {
    check(context_ ? EVP_DigestInit(context_.get(), kind) : 0);
  }

  void add(std::string_view bytes) {
    check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  }

  std::string hex() {
    std::vector<unsigned char> bytes(EVP_MD_CTX_get_size(context_.get()));
    check(EVP_DigestFinal(context_.get(), bytes.data(), nullptr));
    return fmt::format("{:02x}", fmt::join(bytes, ""));
  }

 private:
  static void check(int status) {
    if (status != 1) fail("OpenSSL cannot hash a download; check its configuration");
  }

  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

}  // namespace

bool is_hash(std::string_view etag) {
  return (etag.size() == kSha1Digits || etag.size() == kSha256Digits) &&
         etag.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string hash_like(std::string_view etag, const std::filesystem::path& file) {
  std::ifstream in(file, std::ios::binary);
  const bool is_git = etag.size() == kSha1Digits;
  Digest digest(is_git ? EVP_sha1() : EVP_sha256());
  std::error_code unreadable;  // Reported below.
  const std::uintmax_t size = std::filesystem::file_size(file, unreadable);
  if (is_git) digest.add(fmt::format("blob {}{}", size, '\0'));
  // Read rather than mapped, so that the file does not count towards a memory budget.
  std::vector<char> block(1 << 18);
  while (in.read(block.data(), std::ssize(block)) || in.gcount() > 0) {
    digest.add({block.data(), static_cast<std::size_t>(in.gcount())});
  }
  if (unreadable || !in.eof()) fail("cannot read {} to check its hash", file.string());
  return digest.hex();
}

}  // namespace gradatim::hub
