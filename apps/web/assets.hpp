#pragma once

#include <span>
#include <string_view>

namespace floret {

struct Asset {
  std::string_view name;
  std::string_view bytes;
};

/// The files in assets/, which cmake/EmbedPage.cmake compiles in.
std::span<const Asset> page_assets();

}  // namespace floret
