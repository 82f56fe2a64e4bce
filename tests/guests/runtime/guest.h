/* The runtime of the bare-metal test guests. A guest's guest_main() starts on vCPU 0, in ring 0
 * with interrupts off. When it returns, the guest prints "PASS" and powers off; a failed check or
 * an unexpected exception prints "FAIL" and why.
 *
 * Keep vector instructions in ring 3 and ring 0's work short: a KVM without hardware support
 * emulates ring 0 slowly, and only its plain instructions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "devices/layout.h"
#include "tests/guests/runtime/layout.h"

void guest_main(void);

/* Formats are %s, %u and %x; numbers are 64 bits wide. */
void guest_print(const char *format, const uint64_t *values);
#define print(format, ...) guest_print(format, (const uint64_t[]){0, ##__VA_ARGS__} + 1)

/* In any ring. */
void guest_check(uint64_t actual, uint64_t expected, const char *what);
#define QUOTE(text) #text
#define QUOTE_VALUE(macro) QUOTE(macro)
#define check_equal(actual, expected)                                                              \
    guest_check(actual, expected, __FILE__ ":" QUOTE_VALUE(__LINE__))
#define check(condition) check_equal(!!(condition), 1)

_Noreturn void guest_power_off(void);

struct frame {
    uint64_t r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax;
    uint64_t vector, error, rip, cs, rflags, rsp, ss;
};

enum { DE, DB, NMI, BP, UD = 6, NM, DF, NP = 11, SS, GP, PF, MF = 16, XM = 19 };

void guest_on(uint8_t vector, void (*handler)(struct frame *frame));

/* Runs assembly text, with these inputs, and gives FAULT(vector, error code) or NO_FAULT. */
#define FAULT(vector, error) ((uint64_t)(error) << 8 | (vector))
#define NO_FAULT 0xffu
#define FAULT_EXPECTED 0x600dfa17
#define fault_of(text, ...)                                                                        \
    ({                                                                                             \
        register uint64_t fault __asm__("r14") = NO_FAULT;                                         \
        __asm__ volatile("lea 9f(%%rip), %%r15; mov $" QUOTE_VALUE(                                \
                             FAULT_EXPECTED) ", %%r13d\n" text "\n9: xor %%r13d, %%r13d"           \
                         : [fault] "+&r"(fault)                                                    \
                         : __VA_ARGS__                                                             \
                         : "r13", "r15", "memory", "cc");                                          \
        fault;                                                                                     \
    })

/* Calls a function in ring 3, with interrupts as they are now. */
void guest_call_user(void (*function)(void));

unsigned guest_cpu(void);
unsigned guest_cpu_count(void);

/* Starts the other vCPUs in `function`, and returns once all are up. They halt when it returns. */
void guest_start_cpus(void (*function)(void));

/* Turns on every vector register that CPUID offers, and returns XCR0 (0 without XSAVE). */
uint64_t guest_enable_vectors(void);

/* By xAPIC offset; these work in either mode. */
enum {
    APIC_ID = 0x20,
    APIC_TPR = 0x80,
    APIC_EOI = 0xb0,
    APIC_LDR = 0xd0,
    APIC_SVR = 0xf0,
    APIC_ISR = 0x100,
    APIC_IRR = 0x200,
    APIC_ICR = 0x300,
    APIC_TIMER = 0x320,
    APIC_LINT0 = 0x350,
    APIC_INITIAL_COUNT = 0x380,
    APIC_CURRENT_COUNT = 0x390,
    APIC_DIVIDE = 0x3e0,
};

uint32_t apic_read(unsigned offset);
void apic_write(unsigned offset, uint32_t value);
void apic_send(uint32_t destination, uint32_t command);
bool apic_try_x2apic(void);

static inline void ioapic_write(uint32_t index, uint32_t value)
{
    volatile uint32_t *ioapic = (volatile uint32_t *)0xfec00000;
    ioapic[0] = index;
    ioapic[4] = value;
}

struct kvmclock {
    _Alignas(32) volatile uint32_t version;
    volatile uint64_t tsc, ns;
    volatile uint32_t multiplier;
    volatile int8_t shift;
};

void kvmclock_start(struct kvmclock *clock);
uint64_t kvmclock_ns(const struct kvmclock *clock);

extern uint64_t guest_pml4[512];

/* What the PVH loader passed. The first module is the initrd. */
struct start_info {
    uint32_t magic, version, flags, module_count;
    const struct {
        const char *bytes;
        uint64_t size;
    } * modules;
    const char *command_line;
};

extern const struct start_info *guest_start_info;

bool guest_command_line_is(const char *text);

struct cpuid {
    uint32_t eax, ebx, ecx, edx;
};

static inline struct cpuid cpuid(uint32_t leaf, uint32_t subleaf)
{
    struct cpuid out;
    __asm__ volatile("cpuid"
                     : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx)
                     : "a"(leaf), "c"(subleaf));
    return out;
}

static inline uint64_t rdmsr(uint32_t msr)
{
    uint32_t low, high;
    __asm__ volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(msr));
    return (uint64_t)high << 32 | low;
}

static inline void wrmsr(uint32_t msr, uint64_t value)
{
    __asm__ volatile("wrmsr" : : "c"(msr), "a"((uint32_t)value), "d"(value >> 32) : "memory");
}

static inline uint64_t rdtsc(void)
{
    return __builtin_ia32_rdtsc();
}

static inline uint8_t inb(uint16_t port)
{
    uint8_t value;
    __asm__ volatile("in %1, %0" : "=a"(value) : "d"(port));
    return value;
}

static inline void outb(uint16_t port, uint8_t value)
{
    __asm__ volatile("out %0, %1" : : "a"(value), "d"(port) : "memory");
}

#define read_register(name)                                                                        \
    ({                                                                                             \
        uint64_t value;                                                                            \
        __asm__ volatile("mov %%" #name ", %0" : "=r"(value));                                     \
        value;                                                                                     \
    })
#define write_register(name, value)                                                                \
    __asm__ volatile("mov %0, %%" #name : : "r"((uint64_t)(value)) : "memory")

/* Takes interrupts until one has come. */
static inline void halt(void)
{
    __asm__ volatile("sti; hlt; cli" : : : "memory");
}

/* Takes those that are already waiting. */
static inline void take_interrupts(void)
{
    __asm__ volatile("sti; nop; cpuid; cli" : : : "rax", "rbx", "rcx", "rdx", "memory");
}

static inline void relax(void)
{
    __asm__ volatile("pause" : : : "memory");
}

/* Prints the line, and spins until the guest is a restored copy with a new generation. */
static inline void guest_await_copy(const char *line)
{
    const volatile uint32_t *generation = (const volatile uint32_t *)LAYOUT_GENERATION_ID;
    uint32_t first = *generation;
    print("%s\n", (uint64_t)line);
    while (*generation == first)
        relax();
}
