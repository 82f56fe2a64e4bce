/* Every CPU feature that a guest can be given. */
#pragma once

/* Feature words mirror CPUID registers, so that a feature's number is word * 32 + bit. */
enum x86_feature_word {
    X86_WORD_1_EDX,
    X86_WORD_1_ECX,
    X86_WORD_6_EAX,
    X86_WORD_7_EBX,
    X86_WORD_7_ECX,
    X86_WORD_7_EDX,
    X86_WORD_7_1_EAX,
    X86_WORD_7_1_EDX,
    X86_WORD_D_1_EAX,
    X86_WORD_EXT_1_EDX,
    X86_WORD_EXT_1_ECX,
    X86_WORD_EXT_7_EDX,
    X86_WORD_KVM,
    X86_WORD_ENGINE, /* switches that the guest does not see */
    X86_WORDS,
};

enum x86_feature_class {
    X86_CLASS_BASE,     /* every x86-64 CPU has it, and it has no switch */
    X86_CLASS_PLATFORM, /* Berth provides it on any host */
    X86_CLASS_V2,       /* the first named level that includes it */
    X86_CLASS_V3,
    X86_CLASS_V4,
    X86_CLASS_EXTRA, /* in no named level */
};

/* X(constant, name, word, bit, class, needs). Names are in switches and saved states: never change
 * one. A feature comes after the one that it needs. */
#define X86_FEATURES(X)                                                                            \
    X(FPU, "fpu", 1_EDX, 0, BASE, FPU)                                                             \
    X(DE, "de", 1_EDX, 2, BASE, FPU)                                                               \
    X(PSE, "pse", 1_EDX, 3, BASE, FPU)                                                             \
    X(TSC, "tsc", 1_EDX, 4, BASE, FPU)                                                             \
    X(MSR, "msr", 1_EDX, 5, BASE, FPU)                                                             \
    X(PAE, "pae", 1_EDX, 6, BASE, FPU)                                                             \
    X(CX8, "cx8", 1_EDX, 8, BASE, FPU)                                                             \
    X(APIC, "apic", 1_EDX, 9, BASE, FPU)                                                           \
    X(SEP, "sep", 1_EDX, 11, BASE, FPU)                                                            \
    X(MTRR, "mtrr", 1_EDX, 12, BASE, FPU)                                                          \
    X(PGE, "pge", 1_EDX, 13, BASE, FPU)                                                            \
    X(CMOV, "cmov", 1_EDX, 15, BASE, FPU)                                                          \
    X(PAT, "pat", 1_EDX, 16, BASE, FPU)                                                            \
    X(CLFLUSH, "clflush", 1_EDX, 19, BASE, FPU)                                                    \
    X(MMX, "mmx", 1_EDX, 23, BASE, FPU)                                                            \
    X(FXSR, "fxsr", 1_EDX, 24, BASE, FPU)                                                          \
    X(SSE, "sse", 1_EDX, 25, BASE, FPU)                                                            \
    X(SSE2, "sse2", 1_EDX, 26, BASE, FPU)                                                          \
    X(SYSCALL, "syscall", EXT_1_EDX, 11, BASE, FPU)                                                \
    X(NX, "nx", EXT_1_EDX, 20, BASE, FPU)                                                          \
    X(LONG_MODE, "long-mode", EXT_1_EDX, 29, BASE, FPU)                                            \
    X(MCE, "mce", 1_EDX, 7, PLATFORM, FPU)                                                         \
    X(MCA, "mca", 1_EDX, 14, PLATFORM, MCE)                                                        \
    X(X2APIC, "x2apic", 1_ECX, 21, PLATFORM, FPU)                                                  \
    X(TSC_DEADLINE, "tsc-deadline", 1_ECX, 24, PLATFORM, FPU)                                      \
    X(ARAT, "arat", 6_EAX, 2, PLATFORM, FPU)                                                       \
    X(INVARIANT_TSC, "invariant-tsc", EXT_7_EDX, 8, PLATFORM, FPU)                                 \
    X(NOP_IO_DELAY, "nop-io-delay", KVM, 1, PLATFORM, FPU)                                         \
    X(KVMCLOCK, "kvmclock", KVM, 3, PLATFORM, FPU)                                                 \
    X(KVMCLOCK_STABLE, "kvmclock-stable", KVM, 24, PLATFORM, KVMCLOCK)                             \
    X(PV_EOI, "pv-eoi", KVM, 6, PLATFORM, FPU)                                                     \
    X(STEAL_TIME, "steal-time", KVM, 5, PLATFORM, FPU)                                             \
    X(PV_TLB_FLUSH, "pv-tlb-flush", KVM, 9, PLATFORM, STEAL_TIME)                                  \
    X(PV_UNHALT, "pv-unhalt", KVM, 7, PLATFORM, FPU)                                               \
    X(PV_IPI, "pv-ipi", KVM, 11, PLATFORM, FPU)                                                    \
    X(ASYNC_PF, "async-pf", KVM, 4, PLATFORM, FPU)                                                 \
    X(ASYNC_PF_INT, "async-pf-int", KVM, 14, PLATFORM, ASYNC_PF)                                   \
    X(HALT_POLLING, "halt-polling", ENGINE, 0, PLATFORM, FPU)                                      \
    X(IOEVENTFD, "ioeventfd", ENGINE, 1, PLATFORM, FPU)                                            \
    X(SSE3, "sse3", 1_ECX, 0, V2, FPU)                                                             \
    X(SSSE3, "ssse3", 1_ECX, 9, V2, SSE3)                                                          \
    X(SSE4_1, "sse4.1", 1_ECX, 19, V2, SSSE3)                                                      \
    X(SSE4_2, "sse4.2", 1_ECX, 20, V2, SSE4_1)                                                     \
    X(CX16, "cx16", 1_ECX, 13, V2, FPU)                                                            \
    X(POPCNT, "popcnt", 1_ECX, 23, V2, FPU)                                                        \
    X(LAHF, "lahf", EXT_1_ECX, 0, V2, FPU)                                                         \
    X(RDTSCP, "rdtscp", EXT_1_EDX, 27, V2, FPU)                                                    \
    X(XSAVE, "xsave", 1_ECX, 26, V3, FPU)                                                          \
    X(AVX, "avx", 1_ECX, 28, V3, XSAVE)                                                            \
    X(F16C, "f16c", 1_ECX, 29, V3, AVX)                                                            \
    X(FMA, "fma", 1_ECX, 12, V3, AVX)                                                              \
    X(AVX2, "avx2", 7_EBX, 5, V3, AVX)                                                             \
    X(MOVBE, "movbe", 1_ECX, 22, V3, FPU)                                                          \
    X(BMI1, "bmi1", 7_EBX, 3, V3, FPU)                                                             \
    X(BMI2, "bmi2", 7_EBX, 8, V3, FPU)                                                             \
    X(LZCNT, "lzcnt", EXT_1_ECX, 5, V3, FPU)                                                       \
    X(AVX512F, "avx512", 7_EBX, 16, V4, AVX2)                                                      \
    X(AVX512CD, "avx512-cd", 7_EBX, 28, V4, AVX512F)                                               \
    X(AVX512BW, "avx512-bw", 7_EBX, 30, V4, AVX512F)                                               \
    X(AVX512DQ, "avx512-dq", 7_EBX, 17, V4, AVX512F)                                               \
    X(AVX512VL, "avx512-vl", 7_EBX, 31, V4, AVX512F)                                               \
    X(AVX512_IFMA, "avx512-ifma", 7_EBX, 21, EXTRA, AVX512F)                                       \
    X(AVX512_VBMI, "avx512-vbmi", 7_ECX, 1, EXTRA, AVX512BW)                                       \
    X(AVX512_VBMI2, "avx512-vbmi2", 7_ECX, 6, EXTRA, AVX512BW)                                     \
    X(AVX512_VNNI, "avx512-vnni", 7_ECX, 11, EXTRA, AVX512F)                                       \
    X(AVX512_BITALG, "avx512-bitalg", 7_ECX, 12, EXTRA, AVX512BW)                                  \
    X(AVX512_VPOPCNTDQ, "avx512-vpopcntdq", 7_ECX, 14, EXTRA, AVX512F)                             \
    X(AVX512_BF16, "avx512-bf16", 7_1_EAX, 5, EXTRA, AVX512BW)                                     \
    X(AVX512_FP16, "avx512-fp16", 7_EDX, 23, EXTRA, AVX512BW)                                      \
    X(AVX_VNNI, "avx-vnni", 7_1_EAX, 4, EXTRA, AVX2)                                               \
    X(AVX_IFMA, "avx-ifma", 7_1_EAX, 23, EXTRA, AVX2)                                              \
    X(AVX_NE_CONVERT, "avx-ne-convert", 7_1_EDX, 5, EXTRA, AVX2)                                   \
    X(AES, "aes", 1_ECX, 25, EXTRA, FPU)                                                           \
    X(PCLMUL, "pclmul", 1_ECX, 1, EXTRA, FPU)                                                      \
    X(SHA, "sha", 7_EBX, 29, EXTRA, FPU)                                                           \
    X(GFNI, "gfni", 7_ECX, 8, EXTRA, FPU)                                                          \
    X(VAES, "vaes", 7_ECX, 9, EXTRA, AES)                                                          \
    X(VPCLMULQDQ, "vpclmulqdq", 7_ECX, 10, EXTRA, PCLMUL)                                          \
    X(ADX, "adx", 7_EBX, 19, EXTRA, FPU)                                                           \
    X(RDRAND, "rdrand", 1_ECX, 30, EXTRA, FPU)                                                     \
    X(RDSEED, "rdseed", 7_EBX, 18, EXTRA, FPU)                                                     \
    X(RDPID, "rdpid", 7_ECX, 22, EXTRA, RDTSCP)                                                    \
    X(PREFETCHW, "prefetchw", EXT_1_ECX, 8, EXTRA, FPU)                                            \
    X(CLFLUSHOPT, "clflushopt", 7_EBX, 23, EXTRA, FPU)                                             \
    X(CLWB, "clwb", 7_EBX, 24, EXTRA, FPU)                                                         \
    X(ERMS, "erms", 7_EBX, 9, EXTRA, FPU)                                                          \
    X(FSRM, "fsrm", 7_EDX, 4, EXTRA, ERMS)                                                         \
    X(XSAVEOPT, "xsaveopt", D_1_EAX, 0, EXTRA, XSAVE)                                              \
    X(XSAVEC, "xsavec", D_1_EAX, 1, EXTRA, XSAVE)                                                  \
    X(FSGSBASE, "fsgsbase", 7_EBX, 0, EXTRA, FPU)                                                  \
    X(SMEP, "smep", 7_EBX, 7, EXTRA, FPU)                                                          \
    X(SMAP, "smap", 7_EBX, 20, EXTRA, FPU)                                                         \
    X(PCID, "pcid", 1_ECX, 17, EXTRA, FPU)                                                         \
    X(INVPCID, "invpcid", 7_EBX, 10, EXTRA, FPU)

enum x86_feature {
#define X86_FEATURE_CONSTANT(constant, name, word, bit, class, needs)                              \
    X86_FEATURE_##constant = X86_WORD_##word * 32 + (bit),
    X86_FEATURES(X86_FEATURE_CONSTANT)
#undef X86_FEATURE_CONSTANT
};
