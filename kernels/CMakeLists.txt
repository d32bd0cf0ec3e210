floret_layer(kernels PUBLIC floret_runtime PRIVATE LibTorch ${CMAKE_DL_LIBS})

# -O3 unrolls the tiles into registers, and vectorises the plain loops.
set_source_files_properties(
  experts/feed_forward.cpp ops/tuned_attention.cpp ops/tuned_form.cpp
  simd/avx2.cpp simd/avx512.cpp simd/neon.cpp simd/neon_dot.cpp simd/portable.cpp
  storage/kv_store.cpp storage/packed_matrix.cpp storage/quantizer.cpp
  PROPERTIES COMPILE_OPTIONS -O3)
# These files only call LibTorch, so optimising them further just slows the build.
set_source_files_properties(
  experts/built_in_modules.cpp experts/expert.cpp experts/scripted_module.cpp
  torch/mixing.cpp torch/pages.cpp torch/positions.cpp torch/residence.cpp torch/torch_form.cpp
  torch/weights.cpp
  PROPERTIES COMPILE_OPTIONS -O1)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_property(SOURCE simd/avx2.cpp simd/avx512.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mf16c)
  set_property(SOURCE simd/avx512.cpp APPEND PROPERTY COMPILE_OPTIONS
    -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set_property(SOURCE simd/neon_dot.cpp APPEND PROPERTY COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()
