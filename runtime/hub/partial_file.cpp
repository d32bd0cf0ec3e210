#include "runtime/hub/partial_file.hpp"

#include <cerrno>
#include <fstream>
#include <utility>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/error.hpp"
#include "runtime/hub/waiting.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

// The most that a killed process has to download again.
constexpr std::uint64_t commit_bytes = 8U << 20U;
constexpr Duration commit_period = 2s;

// A byte past the end of any file, whose lock stands for the record.
constexpr ByteRange record_byte{1ULL << 62U, (1ULL << 62U) + 1};

}  // namespace

PartialFile::PartialFile(std::filesystem::path data, std::filesystem::path record, UseLog uses)
    : data_(std::move(data)), record_(std::move(record)), uses_(std::move(uses)) {}

std::optional<PartialFile::Record> PartialFile::record() const {
  std::error_code error;
  const std::uint64_t actual_size = std::filesystem::file_size(data_, error);
  std::ifstream text(record_);
  Record record;
  if (error || !(text >> record.size) || record.size != actual_size) return std::nullopt;
  for (ByteRange range; text >> range.begin >> range.end;) record.held.add(range);
  return record;
}

PartialFile::Record PartialFile::required_record() const {
  std::optional<Record> present = record();
  if (!present) fail_as_removed();
  return std::move(*present);
}

void PartialFile::create(std::uint64_t size) const {
  const Descriptor turn = take_turn_at_record();
  if (const auto present = record(); present && present->size == size) return;
  // First, since an old record would vouch for the new holes.
  ::unlink(record_.c_str());
  const Descriptor data = open_data();
  if (::ftruncate(data.get(), static_cast<off_t>(size)) != 0) fail_to_write();
  save({size, {}});
}

void PartialFile::forget(ByteRange range) const {
  const Descriptor turn = take_turn_at_record();
  if (auto present = record(); present && present->held.size_within(range) > 0) {
    present->held.remove(range);
    save(*present);
  }
}

void PartialFile::discard(ByteRange range) const {
  forget(range);  // First, so that a crash in between leaves no hole that passes for data.
  const Descriptor data = open_data();
  if (::fallocate(data.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  static_cast<off_t>(range.begin), static_cast<off_t>(range.size())) != 0) {
    const std::string cause = system_error_text();
    fail(Fault::internal, "cannot free part of {}: {}; do without max_disk on this file system",
         data_.string(), cause);
  }
}

Descriptor PartialFile::open_data() const {
  std::error_code reported_by_the_open;
  std::filesystem::create_directories(data_.parent_path(), reported_by_the_open);
  Descriptor data(::open(data_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!data && errno == ELOOP) {
    fail(Fault::internal, "{} is a symbolic link, which Floret does not write through; delete it",
         data_.string());
  }
  if (!data) fail_to_write();
  return data;
}

Descriptor PartialFile::take_turn_at_record() const {
  return take_turn(data_, record_byte, 5s, {});
}

void PartialFile::save(const Record& record) const {
  std::string text = fmt::format("{}\n", record.size);
  for (const auto& [begin, end] : record.held.ranges()) text += fmt::format("{} {}\n", begin, end);
  write_file(record_, text);
}

void PartialFile::fail_to_write() const {
  const std::string cause = system_error_text();
  fail(Fault::internal, "cannot write {}: {}; make room there, or set FLORET_HOME to another disk",
       data_.string(), cause);
}

void PartialFile::fail_as_removed() const {
  fail(Fault::internal, "{} was removed while it was being downloaded", data_.string());
}

PartialFile::Writer::Writer(const PartialFile& file, std::uint64_t offset)
    : file_(file), data_(file.open_data()), unrecorded_{offset, offset} {}

void PartialFile::Writer::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        ::pwrite(data_.get(), bytes.data(), bytes.size(), static_cast<off_t>(unrecorded_.end));
    if (written < 0) file_.fail_to_write();
    unrecorded_.end += static_cast<std::uint64_t>(written);
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  if (unrecorded_.size() >= commit_bytes || Clock::now() - committed_ >= commit_period) commit();
}

void PartialFile::Writer::commit() {
  // Taken first: after a failed sync a second one succeeds, though the bytes are lost.
  const ByteRange written = std::exchange(unrecorded_, {unrecorded_.end, unrecorded_.end});
  if (written.size() == 0) return;
  if (::fdatasync(data_.get()) != 0) file_.fail_to_write();
  const Descriptor turn = file_.take_turn_at_record();
  Record record = file_.required_record();
  struct stat status{};
  if (::fstat(data_.get(), &status) != 0 || status.st_nlink == 0) file_.fail_as_removed();
  record.held.add(written);
  file_.save(record);
  committed_ = Clock::now();
}

}  // namespace floret
