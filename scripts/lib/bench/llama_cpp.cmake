# Included in llama.cpp's build by scripts/setup. Its argument parser, chat templates and HTTP client
# run in no measured loop, and optimizing them would take most of the build's time.
cmake_language(DEFER CALL target_compile_options llama-common PRIVATE -O0)
cmake_language(DEFER CALL target_compile_options cpp-httplib PRIVATE -O0)
# So the other libraries keep their own, optimized copies of the templates that those two also use.
add_link_options(LINKER:-Bsymbolic-functions)
