/* Which of the compiled instruction sets this processor can run. */
#include "runtime/engine.h"

extern const cs_kernels cs_baseline, cs_avx2, cs_avx512;

const cs_kernels *cs_supported_kernels(int index) {
    const cs_kernels *supported[3];
    int count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        supported[count++] = &cs_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        supported[count++] = &cs_avx2;
#endif
    supported[count++] = &cs_baseline;
    return index < count ? supported[index] : NULL;
}

const char *cs_operation_name(int op) {
#define NAME(name) #name,
    static const char *const names[] = {CS_OPERATIONS(NAME) NULL};
    return names[op];
}
