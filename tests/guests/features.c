/* Executes an instruction of each optional CPU feature that CPUID offers, checks the result, and
 * prints "NAME ok" or "NAME absent". */
#include "tests/guests/runtime/guest.h"

/* Runs the text with A and B in every lane of vector registers 0 and 1, and of memory at %2. Gives
 * the last lane of register 0. */
#define XMM(text, a, b) VECTOR("movdqu", "xmm", 2, text, a, b)
#define YMM(text, a, b) VECTOR("vmovdqu", "ymm", 4, text, a, b)
#define ZMM(text, a, b) VECTOR("vmovdqu64", "zmm", 8, text, a, b)
#define VECTOR(move, name, lanes, text, a, b)                                                      \
    ({                                                                                             \
        uint64_t first[lanes], second[lanes];                                                      \
        for (unsigned lane = 0; lane < (lanes); lane++)                                            \
            first[lane] = (a), second[lane] = (b);                                                 \
        __asm__ volatile(move " %0, %%" name "0;" move " %1, %%" name "1;" text ";" move           \
                              " %%" name "0, %0"                                                   \
                         : "+m"(first), "+m"(second)                                               \
                         : "r"(second));                                                           \
        first[(lanes)-1];                                                                          \
    })

/* Runs the text with A in %0 and B in %1, and gives %0. */
#define SCALAR(text, a, b)                                                                         \
    ({                                                                                             \
        uint64_t value = (a);                                                                      \
        __asm__ volatile("" text                                                                   \
                         : "+&a"(value)                                                            \
                         : "b"((uint64_t)(b))                                                      \
                         : "rcx", "rdx", "cc", "memory");                                          \
        value;                                                                                     \
    })

#define BYTES(byte) (0x0101010101010101u * (byte))
#define TWICE(half) (0x100000001u * (half))

static _Alignas(64) uint8_t area[4096];
static volatile uint64_t scratch[2];

static uint64_t copy_string(void)
{
    const void *from = "a fast string move";
    void *to = area;
    uint64_t count = 18;
    __asm__ volatile("rep movsb" : "+S"(from), "+D"(to), "+c"(count) : : "memory");
    return area[17] + count;
}

/* Saves XMM0, spoils it and restores it. */
#define XSAVE_ROUND_TRIP(save)                                                                     \
    ({                                                                                             \
        uint64_t value = 77;                                                                       \
        for (unsigned i = 512; i < 576; i++)                                                       \
            area[i] = 0;                                                                           \
        __asm__ volatile("movq %0, %%xmm0;" save " %1; pxor %%xmm0, %%xmm0; xrstor %1\n"           \
                         "movq %%xmm0, %0"                                                         \
                         : "+r"(value), "+m"(area)                                                 \
                         : "a"(0xe7), "d"(0));                                                     \
        value;                                                                                     \
    })

/* Whether two draws differ. */
#define DRAWS(name) SCALAR("1:" name " %0; jnc 1b; 2:" name " %%rcx; jnc 2b; xor %%rcx, %0", 0, 0)

/* X(name, leaf, subleaf, register, bit, what to compute, what it must give) */
#define FEATURES(X)                                                                                \
    X("sse3", 1, 0, ecx, 0, XMM("movshdup %%xmm1, %%xmm0", 0, 0x700000003), TWICE(7))              \
    X("ssse3", 1, 0, ecx, 9, XMM("pabsb %%xmm1, %%xmm0", 0, BYTES(0xfe)), BYTES(2))                \
    X("sse4.1", 1, 0, ecx, 19, XMM("pmulld %%xmm1, %%xmm0", TWICE(6), TWICE(7)), TWICE(42))        \
    X("sse4.2", 1, 0, ecx, 20, SCALAR("crc32b %b1, %k0", 0, 1), 0xf26b8303)                        \
    X("popcnt", 1, 0, ecx, 23, SCALAR("popcnt %1, %0", 0, BYTES(7)), 24)                           \
    X("movbe", 1, 0, ecx, 22, SCALAR("movbe %0, (%1); mov (%1), %0", 1, scratch), 1ul << 56)       \
    X("bmi1", 7, 0, ebx, 3, SCALAR("andn %1, %0, %0", 0x0f, 0x3c), 0x30)                           \
    X("bmi2", 7, 0, ebx, 8, SCALAR("pdep %1, %0, %0", 5, 0xf00), 0x500)                            \
    X("lzcnt", 0x80000001, 0, ecx, 5, SCALAR("lzcnt %1, %0", 0, 2), 62)                            \
    X("adx", 7, 0, ebx, 19, SCALAR("stc; adcx %1, %0", 2, 3), 6)                                   \
    X("rdrand", 1, 0, ecx, 30, DRAWS("rdrand") != 0, 1)                                            \
    X("rdseed", 7, 0, ebx, 18, DRAWS("rdseed") != 0, 1)                                            \
    X("rdtscp", 0x80000001, 0, edx, 27, SCALAR("rdtscp; mov %%rcx, %0", 0, 0), 0x51)               \
    X("rdpid", 7, 0, ecx, 22, SCALAR("rdpid %0", 0, 0), 0x51)                                      \
    X("fsgsbase", 7, 0, ebx, 0, SCALAR("mov %0, (%1); wrfsbase %1; add %%fs:0, %0", 9, scratch),   \
      18)                                                                                          \
    X("clflushopt", 7, 0, ebx, 23, SCALAR("mov %0, (%1); clflushopt (%1); add (%1), %0", 4, area), \
      8)                                                                                           \
    X("clwb", 7, 0, ebx, 24, SCALAR("mov %0, (%1); clwb (%1); add (%1), %0", 5, area), 10)         \
    X("erms", 7, 0, ebx, 9, copy_string(), 'e')                                                    \
    X("fsrm", 7, 0, edx, 4, copy_string(), 'e')                                                    \
    X("xsave", 1, 0, ecx, 26, XSAVE_ROUND_TRIP("xsave"), 77)                                       \
    X("xsaveopt", 0xd, 1, eax, 0, XSAVE_ROUND_TRIP("xsaveopt"), 77)                                \
    X("xsavec", 0xd, 1, eax, 1, XSAVE_ROUND_TRIP("xsavec"), 77)                                    \
    X("aes", 1, 0, ecx, 25, XMM("aesenclast %%xmm1, %%xmm0", 0, BYTES(1)), BYTES(0x62))            \
    X("pclmul", 1, 0, ecx, 1, XMM("pclmulqdq $0, %%xmm1, %%xmm0", 3ul << 62, 3ul << 4), 0x14)      \
    X("sha", 7, 0, ebx, 29, XMM("sha1nexte %%xmm1, %%xmm0", TWICE(4), TWICE(5)), 0x600000005)      \
    X("gfni", 7, 0, ecx, 8, XMM("gf2p8mulb %%xmm1, %%xmm0", BYTES(0x57), BYTES(0x83)),             \
      BYTES(0xc1))                                                                                 \
    X("avx", 1, 0, ecx, 28, YMM("vxorps (%2), %%ymm0, %%ymm0", 6, 3), 5)                           \
    X("f16c", 1, 0, ecx, 29, YMM("vcvtph2ps %%xmm1, %%ymm0", 0, TWICE(0x3c003c00)),                \
      TWICE(0x3f800000))                                                                           \
    X("fma", 1, 0, ecx, 12,                                                                        \
      YMM("vfmadd231ps %%ymm1, %%ymm1, %%ymm0", TWICE(0x3f800000), TWICE(0x40000000)),             \
      TWICE(0x40a00000))                                                                           \
    X("avx2", 7, 0, ebx, 5, YMM("vpsllvq (%2), %%ymm0, %%ymm0", 3, 40), 3ul << 40)                 \
    X("vaes", 7, 0, ecx, 9, YMM("vaesenclast %%ymm1, %%ymm0, %%ymm0", 0, BYTES(1)), BYTES(0x62))   \
    X("vpclmulqdq", 7, 0, ecx, 10,                                                                 \
      YMM("vpclmulqdq $0, %%ymm1, %%ymm0, %%ymm0", 3ul << 62, 3ul << 4), 0x14)                     \
    X("avx-vnni", 7, 1, eax, 4, YMM("%{vex%} vpdpbusd (%2), %%ymm1, %%ymm0", TWICE(1), BYTES(3)),  \
      TWICE(37))                                                                                   \
    X("avx-ifma", 7, 1, eax, 23, YMM("%{vex%} vpmadd52luq (%2), %%ymm1, %%ymm0", 1, 7), 50)        \
    X("avx-ne-convert", 7, 1, edx, 5, YMM("vcvtneeph2ps (%2), %%ymm0", 0, TWICE(0x3c00)),          \
      TWICE(0x3f800000))                                                                           \
    X("avx512", 7, 0, ebx, 16, ZMM("vprolvq (%2)%{1to8%}, %%zmm0, %%zmm0", 3, 63),                 \
      0x8000000000000001)                                                                          \
    X("avx512-cd", 7, 0, ebx, 28, ZMM("vplzcntq %%zmm1, %%zmm0", 0, 5), 61)                        \
    X("avx512-bw", 7, 0, ebx, 30, ZMM("vpaddusb (%2), %%zmm0, %%zmm0", BYTES(200), BYTES(99)),     \
      BYTES(255))                                                                                  \
    X("avx512-dq", 7, 0, ebx, 17, ZMM("vpmullq %%zmm1, %%zmm0, %%zmm0", 1ul << 40, 3), 3ul << 40)  \
    X("avx512-vl", 7, 0, ebx, 31, YMM("vpabsq %%ymm1, %%ymm0", 0, -5ul), 5)                        \
    X("avx512-ifma", 7, 0, ebx, 21, ZMM("vpmadd52luq %%zmm1, %%zmm1, %%zmm0", 1, 7), 50)           \
    X("avx512-vbmi", 7, 0, ecx, 1, ZMM("vpermb %%zmm1, %%zmm0, %%zmm0", BYTES(57), 0x900),         \
      BYTES(9))                                                                                    \
    X("avx512-vbmi2", 7, 0, ecx, 6, ZMM("vpshldq $4, %%zmm1, %%zmm0, %%zmm0", 1, 5ul << 60), 0x15) \
    X("avx512-vnni", 7, 0, ecx, 11, ZMM("vpdpbusd %%zmm1, %%zmm1, %%zmm0", TWICE(1), BYTES(3)),    \
      TWICE(37))                                                                                   \
    X("avx512-bitalg", 7, 0, ecx, 12, ZMM("vpopcntb %%zmm1, %%zmm0", 0, BYTES(7)), BYTES(3))       \
    X("avx512-vpopcntdq", 7, 0, ecx, 14, ZMM("vpopcntq %%zmm1, %%zmm0", 0, BYTES(7)), 24)          \
    X("avx512-fp16", 7, 0, edx, 23, ZMM("vaddph %%zmm1, %%zmm1, %%zmm0", 0, TWICE(0x3c00)),        \
      TWICE(0x4000))                                                                               \
    X("avx512-bf16", 7, 1, eax, 5, ZMM("vdpbf16ps %%zmm1, %%zmm1, %%zmm0", 0, TWICE(0x40004000)),  \
      TWICE(0x41000000))

static struct {
    const char *name;
    bool offered;
} results[64];
static unsigned result_count;

static bool record(const char *name, bool offered)
{
    results[result_count].name = name;
    return results[result_count++].offered = offered;
}

static void try_features(void)
{
#define TRY(name, leaf, subleaf, word, bit, computed, expected)                                    \
    if (record(name, cpuid(leaf, subleaf).word >> (bit)&1))                                        \
        guest_check(computed, expected, name);
    FEATURES(TRY)
#undef TRY
}

void guest_main(void)
{
    enum { MSR_TSC_AUX = 0xc0000103, CR4_FSGSBASE = 1 << 16 };
    guest_enable_vectors();
    if (cpuid(0x80000001, 0).edx >> 27 & 1)
        wrmsr(MSR_TSC_AUX, 0x51);
    if (cpuid(7, 0).ebx & 1)
        write_register(cr4, read_register(cr4) | CR4_FSGSBASE);
    guest_call_user(try_features);
    for (unsigned i = 0; i < result_count; i++)
        print("%s %s\n", (uint64_t)results[i].name,
              (uint64_t)(results[i].offered ? "ok" : "absent"));
}
