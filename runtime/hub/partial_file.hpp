#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "runtime/base/files.hpp"
#include "runtime/base/units.hpp"
#include "runtime/hub/use_log.hpp"

namespace floret {

/// A sparse copy of a remote file, and a record of which of its bytes are there. Several processes
/// fill one at once. Bytes are recorded only once they are on disk, so a crash can lose some but
/// never makes a hole pass for data.
class PartialFile {
public:
  struct Record {
    std::uint64_t size = 0;
    RangeSet held;
  };

  /// Writes consecutive bytes, and records them now and then.
  class Writer {
  public:
    Writer(const PartialFile& file, std::uint64_t offset);

    void append(std::string_view bytes);
    /// Records all that was appended.
    void commit();

  private:
    const PartialFile& file_;
    Descriptor data_;
    ByteRange unrecorded_;
    Time committed_ = Clock::now();
  };

  PartialFile(std::filesystem::path data, std::filesystem::path record, UseLog uses);

  const std::filesystem::path& path() const { return data_; }
  /// Bytes must be held there from before they are looked for until they have been read.
  const UseLog& uses() const { return uses_; }
  /// Nothing if the copy was never made, or if it or its record has been damaged.
  std::optional<Record> record() const;
  /// For a download that is under way, which fails without one.
  Record required_record() const;
  /// Makes a copy that holds nothing yet, unless there is one.
  void create(std::uint64_t size) const;
  /// Takes bytes out of the record.
  void forget(ByteRange range) const;
  /// Gives bytes back to the disk. The caller has seized them.
  void discard(ByteRange range) const;

private:
  Descriptor open_data() const;
  Descriptor take_turn_at_record() const;
  void save(const Record& record) const;
  [[noreturn]] void fail_to_write() const;
  [[noreturn]] void fail_as_removed() const;

  std::filesystem::path data_;
  std::filesystem::path record_;
  UseLog uses_;
};

}  // namespace floret
