floret_layer(runtime
  PUBLIC nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads
  PRIVATE floret_schemas CURL::libcurl OpenSSL::SSL PkgConfig::libraries)
set_source_files_properties(base/version.cpp PROPERTIES
  COMPILE_DEFINITIONS FLORET_VERSION="${PROJECT_VERSION}")
# Beast 1.74 asserts on a valid empty body whose last bytes arrive apart.
set_source_files_properties(http/framing.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_DISABLE_ASSERTS)
