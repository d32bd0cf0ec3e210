# A script: writes OUTPUT, which defines the table of apps/web/assets.hpp from FILES.
set(rows "")
foreach(path IN LISTS FILES)
  get_filename_component(name ${path} NAME)
  file(READ ${path} digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${digits}")
  string(APPEND rows "    {\"${name}\", \"${bytes}\"sv},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"apps/web/assets.hpp\"

std::span<const floret::Asset> floret::page_assets() {
  using namespace std::string_view_literals;
  static constexpr Asset assets[] = {
${rows}  };
  return assets;
}
")
