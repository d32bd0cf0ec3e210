#include "runtime/hub/download.hpp"

#include <algorithm>
#include <vector>

#include "runtime/base/parallel.hpp"
#include "runtime/base/progress.hpp"
#include "runtime/hub/waiting.hpp"

namespace floret {
namespace {

constexpr std::size_t connections = 4;
constexpr std::uint64_t piece_bytes = 32U << 20U;
constexpr Duration patience_with_others = std::chrono::minutes(10);

enum class Requests { for_gaps, for_whole_piece };

using Advance = std::function<void(std::uint64_t)>;

void check_room(const PartialFile& copy, std::uint64_t needed, const std::string& name) {
  std::error_code unknown;
  const std::uint64_t room = std::filesystem::space(copy.path(), unknown).available;
  if (unknown || room >= needed) return;
  fail(Fault::internal,
       "downloading {} needs {}, but the disk of {} has {} free; make room there, or set "
       "FLORET_HOME to another disk",
       name, format_size(needed), copy.path().parent_path().string(), format_size(room));
}

void fill(RemoteModel& remote, const Shortfall& gap, std::uint64_t file_size,
          const Advance& advance, std::stop_token stop) {
  PartialFile::Writer writer(gap.copy, gap.part.range.begin);
  const auto sink = [&](std::string_view bytes) {
    writer.append(bytes);
    advance(bytes.size());
  };
  try {
    remote.stream(gap.part, file_size, sink, stop);
  } catch (const WrongBytes& error) {
    gap.copy.forget(gap.part.range);
    fail(Fault::gone, "{}; check HF_ENDPOINT, and if the file has changed there, delete {}",
         error.what(), gap.copy.path().string());
  } catch (const Error& error) {
    if (error.fault() != Fault::internal) writer.commit();  // Unless the disk is the trouble.
    throw;
  }
  writer.commit();
}

void download_piece(RemoteModel& remote, const Shortfall& piece, Requests requests,
                    const Advance& advance, std::stop_token stop) {
  const auto& [file, range] = piece.part;
  const Descriptor turn = take_turn(piece.copy.path(), range, patience_with_others, stop);
  // Whoever had the turn before may have done some of the work.
  const PartialFile::Record record = piece.copy.required_record();
  std::vector<ByteRange> gaps = record.held.gaps(range);
  if (!gaps.empty() && requests == Requests::for_whole_piece) gaps = {range};
  std::uint64_t done_by_others = range.size();
  for (const ByteRange& gap : gaps) {
    fill(remote, {piece.copy, {file, gap}}, record.size, advance, stop);
    done_by_others -= gap.size();
  }
  advance(done_by_others);
}

void download_pieces(RemoteModel& remote, std::span<const Shortfall> pieces, Requests requests,
                     const Audience& audience, std::stop_token stop) {
  if (pieces.empty()) return;
  std::uint64_t total = 0;
  for (const Shortfall& piece : pieces) total += piece.part.range.size();
  check_room(pieces.front().copy, total, audience.model);
  Progress progress("downloading " + audience.model, total);
  const Advance advance = [&](std::uint64_t bytes) {
    progress.advance(bytes);
    if (audience.on_bytes) audience.on_bytes(bytes);
  };
  run_in_parallel(pieces.size(), connections, stop, [&](std::size_t i, std::stop_token abandon) {
    download_piece(remote, pieces[i], requests, advance, abandon);
  });
}

}  // namespace

void download(RemoteModel& remote, std::span<const Shortfall> shortfalls, const Audience& audience,
              std::stop_token stop) {
  std::vector<Shortfall> pieces;
  for (const auto& [copy, part] : shortfalls) {
    for (std::uint64_t begin = part.range.begin; begin < part.range.end; begin += piece_bytes) {
      pieces.push_back({copy, {part.file, {begin, std::min(begin + piece_bytes, part.range.end)}}});
    }
  }
  download_pieces(remote, pieces, Requests::for_gaps, audience, stop);
}

void download_whole(RemoteModel& remote, std::span<const Shortfall> shortfalls,
                    const Audience& audience, std::stop_token stop) {
  download_pieces(remote, shortfalls, Requests::for_whole_piece, audience, stop);
}

}  // namespace floret
