#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace floret {

/// Owns a file descriptor.
class Descriptor {
public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

private:
  int fd_;
};

/// What errno says now.
std::string system_error_text();

constexpr std::size_t default_read_limit = 256U << 20U;

/// Refuses a file that cannot be read or holds more than `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit = default_read_limit);
std::string read_all(int fd, std::string_view name, std::size_t limit = default_read_limit);

enum class IfPresent { replace, keep };

/// Writes a file that only its owner can read, and its folders. Readers see all of it or none.
void write_file(const std::filesystem::path& path, std::string_view content,
                IfPresent if_present = IfPresent::replace);
/// Whether this is what `write_file` leaves behind when its process is killed.
bool is_draft(const std::filesystem::path& path);

}  // namespace floret
