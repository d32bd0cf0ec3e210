#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace floret::test {

/// The bytes of one text in each encoding, and with each line end, that editors write.
inline std::vector<std::string> as_people_save(std::u8string_view text) {
  std::vector<std::string> files;
  for (const std::u8string_view line_end : {u8"\n", u8"\r\n", u8"\r"}) {
    std::u8string utf8;
    for (const char8_t& c : text) utf8 += c == u8'\n' ? line_end : std::u8string_view(&c, 1);
    const std::string plain(utf8.begin(), utf8.end());
    std::string little = "\xFF\xFE";
    std::string big = "\xFE\xFF";
    for (const char16_t unit : std::filesystem::path(utf8).u16string()) {
      little += {static_cast<char>(unit % 256), static_cast<char>(unit / 256)};
      big += {static_cast<char>(unit / 256), static_cast<char>(unit % 256)};
    }
    files.insert(files.end(), {plain, "\xEF\xBB\xBF" + plain, little, big});
  }
  return files;
}

}  // namespace floret::test
