/* Descriptor tables, handlers, the console and ring 3. */
#include "tests/guests/runtime/guest.h"

enum { STUB_SIZE = 16 };

/* Requests are a UD2 with one of these in RAX: KVM's emulator has no INT for ring 0. */
enum { REQUEST_SWITCH_RING = 0x600d0001, REQUEST_FAIL };

struct __attribute__((packed)) task_state {
    uint32_t unused;
    uint64_t ring0_stack;
    uint8_t rest[90];
    uint16_t io_map;
};

static struct {
    _Alignas(16) uint8_t handler_stack[STACK_SIZE], user_stack[STACK_SIZE];
    struct task_state task;
    struct frame caller;
} cpus[MAX_CPUS];

static uint64_t idt[256][2];
static void (*handlers[256])(struct frame *);
static void (*secondary_main)(void);
static unsigned cpus_up;

extern uint64_t guest_gdt[];
extern const char guest_stubs[], guest_trampoline[], guest_trampoline_end[];

static void print_text(const char *text)
{
    for (; *text; text++)
        outb(0x3f8, *text);
}

static void print_number(uint64_t number, unsigned base)
{
    if (number >= base)
        print_number(number / base, base);
    outb(0x3f8, "0123456789abcdef"[number % base]);
}

void guest_print(const char *format, const uint64_t *values)
{
    for (; *format; format++) {
        if (*format != '%')
            outb(0x3f8, *format);
        else if (*++format == 's')
            print_text((const char *)*values++);
        else
            print_number(*values++, *format == 'x' ? 16 : 10);
    }
}

void guest_power_off(void)
{
    enum { PM1_CONTROL = 0x604, SLEEP = 1 << 13 };
    __asm__ volatile("out %0, %1" : : "a"((uint16_t)SLEEP), "d"((uint16_t)PM1_CONTROL));
    for (;;)
        __asm__ volatile("cli; hlt");
}

void guest_check(uint64_t actual, uint64_t expected, const char *what)
{
    if (actual != expected)
        __asm__ volatile("ud2"
                         :
                         : "a"((uint64_t)REQUEST_FAIL), "D"(what), "S"(actual), "d"(expected));
}

static void on_fail(struct frame *frame)
{
    print("FAIL %s: %x, expected %x\n", frame->rdi, frame->rsi, frame->rdx);
    guest_power_off();
}

bool guest_command_line_is(const char *text)
{
    const char *line = guest_start_info->command_line;
    for (; line && *line && *line == *text; line++)
        text++;
    return line && *line == *text;
}

unsigned guest_cpu(void)
{
    uint16_t task;
    __asm__ volatile("str %0" : "=r"(task));
    return (task - TASK_SEGMENTS) / 16;
}

unsigned guest_cpu_count(void)
{
    return cpuid(0xb, 1).ebx;
}

static void user_start(void (*function)(void))
{
    function();
    __asm__ volatile("ud2" : : "a"((uint64_t)REQUEST_SWITCH_RING));
}

static void on_switch_ring(struct frame *frame)
{
    unsigned cpu = guest_cpu();
    if (frame->cs & 3) {
        *frame = cpus[cpu].caller;
        return;
    }
    cpus[cpu].caller = *frame;
    cpus[cpu].caller.rip += 2;
    frame->rip = (uint64_t)user_start;
    frame->cs = USER_CODE;
    frame->rsp = (uint64_t)cpus[cpu].user_stack + STACK_SIZE - 8;
    frame->ss = USER_DATA;
}

void guest_call_user(void (*function)(void))
{
    __asm__ volatile("ud2" : : "a"((uint64_t)REQUEST_SWITCH_RING), "D"(function) : "memory");
}

void guest_on(uint8_t vector, void (*handler)(struct frame *frame))
{
    handlers[vector] = handler;
}

void guest_dispatch(struct frame *frame)
{
    if (frame->vector == UD && frame->rax == REQUEST_SWITCH_RING) {
        on_switch_ring(frame);
    } else if (frame->vector == UD && frame->rax == REQUEST_FAIL) {
        on_fail(frame);
    } else if (handlers[frame->vector]) {
        handlers[frame->vector](frame);
    } else if (frame->vector < 32 && frame->r13 == FAULT_EXPECTED) {
        frame->r14 = FAULT(frame->vector, frame->error);
        frame->rip = frame->r15;
    } else {
        print("FAIL vector %u, error %x, at %x on vCPU %u\n", frame->vector, frame->error,
              frame->rip, guest_cpu());
        guest_power_off();
    }
}

static void tables_load(unsigned cpu)
{
    enum { AVAILABLE_TASK = 0x89 };
    struct task_state *task = &cpus[cpu].task;
    uint16_t selector = TASK_SEGMENTS + 16 * cpu;
    task->ring0_stack = (uint64_t)cpus[cpu].handler_stack + STACK_SIZE;
    task->io_map = sizeof *task;
    guest_gdt[selector / 8] =
        (sizeof *task - 1) | (uint64_t)task << 16 | (uint64_t)AVAILABLE_TASK << 40;
    struct __attribute__((packed)) {
        uint16_t limit;
        void *base;
    } pointer = {sizeof idt - 1, idt};
    __asm__ volatile("lidt %0; ltr %1" : : "m"(pointer), "r"(selector) : "memory");
}

static void idt_fill(void)
{
    enum { KERNEL_GATE = 0x8e, USER_GATE = 0xee };
    for (unsigned vector = 0; vector < 256; vector++) {
        uint64_t stub = (uint64_t)guest_stubs + STUB_SIZE * vector;
        uint64_t type = vector == BP ? USER_GATE : KERNEL_GATE;
        idt[vector][0] = (stub & 0xffff) | KERNEL_CODE << 16 | type << 40 | stub >> 16 << 48;
    }
}

void guest_start_cpus(void (*function)(void))
{
    enum { INIT = 0x4500, STARTUP = 0x4600 };
    secondary_main = function;
    for (long i = 0; i < guest_trampoline_end - guest_trampoline; i++)
        ((volatile char *)TRAMPOLINE)[i] = guest_trampoline[i];
    check(guest_cpu_count() <= MAX_CPUS);
    for (unsigned cpu = 1; cpu < guest_cpu_count(); cpu++) {
        apic_send(cpu, INIT);
        apic_send(cpu, STARTUP | TRAMPOLINE >> 12);
        apic_send(cpu, STARTUP | TRAMPOLINE >> 12);
        while (__atomic_load_n(&cpus_up, __ATOMIC_SEQ_CST) <= cpu)
            relax();
    }
}

uint64_t guest_enable_vectors(void)
{
    enum { HAS_XSAVE = 1 << 26, OSXSAVE = 1 << 18, KNOWN = 0xe7 };
    if (!(cpuid(1, 0).ecx & HAS_XSAVE))
        return 0;
    uint32_t xcr0 = cpuid(0xd, 0).eax & KNOWN;
    write_register(cr4, read_register(cr4) | OSXSAVE);
    __asm__ volatile("xsetbv" : : "a"(xcr0), "c"(0), "d"(0));
    return xcr0;
}

void guest_start(unsigned cpu)
{
    enum { ENABLED = 0x100, MASKED = 1 << 16 };
    if (cpu == 0)
        idt_fill();
    tables_load(cpu);
    apic_write(APIC_SVR, ENABLED | 0xff);
    apic_write(APIC_LINT0, MASKED);
    __atomic_fetch_add(&cpus_up, 1, __ATOMIC_SEQ_CST);
    if (cpu == 0) {
        guest_main();
        print("PASS\n");
        guest_power_off();
    }
    secondary_main();
    for (;;)
        halt();
}
