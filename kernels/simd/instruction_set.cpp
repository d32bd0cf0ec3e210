#include "kernels/simd/instruction_set.hpp"

#include <fmt/format.h>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace floret {

std::vector<const InstructionSet*> supported_sets() {
  std::vector<const InstructionSet*> sets;
#ifdef __x86_64__
  unsigned features = 0;
  unsigned unused = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  if (__builtin_cpu_supports("avx2") && (features & bit_FMA) && (features & bit_F16C)) {
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
      sets.push_back(&avx512_set);
    }
    sets.push_back(&avx2_set);
  }
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) sets.push_back(&neon_dot_set);
  sets.push_back(&neon_set);
#endif
  sets.push_back(&portable_set);
  return sets;
}

const InstructionSet& choose_instruction_set() {
  const auto wanted = environment("FLORET_INSTRUCTION_SET");
  std::vector<std::string_view> names;
  for (const InstructionSet* set : supported_sets()) {
    if (!wanted || *wanted == set->name) return *set;
    names.emplace_back(set->name);
  }
  refuse("FLORET_INSTRUCTION_SET is '{}', but this processor has only: {}", wanted.value_or(""),
         fmt::join(names, ", "));
}

}  // namespace floret
