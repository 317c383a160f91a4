#include "output/digest.hpp"

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <new>

#include "base/bytes.hpp"
#include "base/format.hpp"
#include "os/random.hpp"
#include "output/files.hpp"

namespace dlrun {
namespace {

class Digest {
 public:
  Digest() {
    [[maybe_unused]] static const int kStarted = sodium_init();  // It picks the code that suits this processor.
    crypto_generichash_blake2b_init(&state_, nullptr, 0, kBytes);
  }

  void add(const char* bytes, std::size_t size) {
    crypto_generichash_blake2b_update(&state_, reinterpret_cast<const unsigned char*>(bytes), size);
  }

  std::string finish() {
    std::array<char, kBytes> bytes{};
    crypto_generichash_blake2b_final(&state_, reinterpret_cast<unsigned char*>(bytes.data()), kBytes);
    return to_hex({bytes.data(), kBytes});
  }

 private:
  static constexpr std::size_t kBytes = 32;
  crypto_generichash_blake2b_state state_{};
};

}  // namespace

std::string digest_of(std::string_view bytes) {
  Digest digest;
  digest.add(bytes.data(), bytes.size());
  return digest.finish();
}

int digest_file(const std::string& path, std::string& digest, std::int64_t& size) {
  const Descriptor file = open_file(path, O_RDONLY);
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return errno;
  if (!S_ISREG(status.st_mode)) return S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
  posix_fadvise(file.get(), 0, 0, POSIX_FADV_SEQUENTIAL);

  using Buffer = std::array<char, std::size_t{1} << 20U>;
  const std::unique_ptr<Buffer> buffer(new (std::nothrow) Buffer);
  if (!buffer) return ENOMEM;
  Digest running;
  size = 0;
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), buffer->data(), buffer->size()))) {
    if (count < 0) return errno;
    running.add(buffer->data(), static_cast<std::size_t>(count));
    size += count;
  }
  digest = running.finish();
  return 0;
}

std::uint32_t random_token() { return random_value<std::uint32_t>(); }

std::string random_name() { return format("{:08x}{:08x}", random_token(), random_token()); }

}  // namespace dlrun
