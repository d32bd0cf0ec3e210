#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace floret {

enum class PageSize { normal, huge };

std::size_t system_page_bytes();

/// Reserves zeroed addresses, which take memory only once they are touched.
std::shared_ptr<std::byte> reserve_memory(std::size_t bytes, PageSize pages);

/// Gives back the whole system pages of a mapped range. Reserved memory then reads as zeros, and
/// a mapped file is read again.
void release_memory(std::span<std::byte> range);

/// Has the system start reading a mapped file's range, and does not wait.
void read_ahead(std::span<std::byte> range);

}  // namespace floret
