#include "runtime/base/files.hpp"

#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

constexpr std::string_view draft_mark = ".draft-";
constexpr std::string_view draft_letters = "XXXXXX";

bool write_all(const Descriptor& file, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = ::write(file.get(), content.data(), content.size());
    if (written < 0) return false;
    content.remove_prefix(static_cast<std::size_t>(written));
  }
  return ::fsync(file.get()) == 0;
}

bool publish(const std::string& draft, const std::filesystem::path& path, IfPresent if_present) {
  if (if_present == IfPresent::replace) return ::rename(draft.c_str(), path.c_str()) == 0;
  return ::link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST;
}

}  // namespace

Descriptor::Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(fd_, other.fd_);
  return *this;
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

std::string system_error_text() { return std::generic_category().message(errno); }

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) refuse("cannot read {}: {}", path.string(), system_error_text());
  return read_all(file.get(), path.string(), limit);
}

std::string read_all(int fd, std::string_view name, std::size_t limit) {
  const auto check_size = [&](std::size_t size) {
    if (size > limit) refuse("{} is larger than {} bytes", name, limit);
  };
  // A pipe's size shows only in the reading.
  if (struct stat status{}; ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) {
    check_size(static_cast<std::size_t>(status.st_size));
  }
  std::string content;
  std::array<char, 65536> buffer{};
  while (const ssize_t count = ::read(fd, buffer.data(), buffer.size())) {
    if (count < 0) refuse("cannot read {}: {}", name, system_error_text());
    content.append(buffer.data(), static_cast<std::size_t>(count));
    check_size(content.size());
  }
  return content;
}

void write_file(const std::filesystem::path& path, std::string_view content, IfPresent if_present) {
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(path.parent_path(), reported_by_the_write);
  std::string draft = fmt::format("{}{}{}", path.string(), draft_mark, draft_letters);
  const Descriptor file(::mkostemp(draft.data(), O_CLOEXEC));
  const bool written = file && write_all(file, content) && publish(draft, path, if_present);
  const std::string cause = system_error_text();
  if (file) ::unlink(draft.c_str());
  if (!written) fail(Fault::internal, "cannot write {}: {}", path.string(), cause);
}

bool is_draft(const std::filesystem::path& path) {
  const std::string ending = path.extension();
  return ending.starts_with(draft_mark) &&
         ending.size() == draft_mark.size() + draft_letters.size();
}

}  // namespace floret
