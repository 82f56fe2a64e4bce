/* Messages between APICs, and from devices: whom they reach, and posting them from any thread. */
#include "vmm/x86/apic_registers.h"

/* An APIC's `address`: its LDR in the low half, then its xAPIC ID and these. */
#define ADDRESS_ID_SHIFT 32
#define ADDRESS_X2APIC (1ull << 40)
#define ADDRESS_FLAT (1ull << 41)
#define ADDRESS_PRESENT (1ull << 42)   /* enabled in IA32_APIC_BASE */
#define ADDRESS_ACCEPTING (1ull << 43) /* and in the SVR */

#define BROADCAST UINT32_MAX

void apic_publish_address(struct x86_apic *apic)
{
    const uint32_t *registers = apic->registers;
    uint64_t id = registers[APIC_ID] >> 24;
    uint64_t address = registers[APIC_LDR] | id << ADDRESS_ID_SHIFT |
                       (apic_is_x2apic(apic) ? ADDRESS_X2APIC : 0) |
                       (registers[APIC_DFR] >> 28 == 0xf ? ADDRESS_FLAT : 0) |
                       (apic->base & APIC_BASE_ENABLED ? ADDRESS_PRESENT : 0) |
                       (registers[APIC_SVR] & APIC_SVR_ENABLED ? ADDRESS_ACCEPTING : 0);
    __atomic_store_n(&apic->address, address, __ATOMIC_SEQ_CST);
}

static bool address_matches(uint64_t address, uint32_t destination, bool logical)
{
    if (destination == BROADCAST)
        return true;
    if (!logical)
        return destination == (address >> ADDRESS_ID_SHIFT & 0xff);
    uint32_t ldr = address;
    if (address & ADDRESS_X2APIC)
        return ldr >> 16 == destination >> 16 && ldr & destination & 0xffff;
    ldr >>= 24;
    if (address & ADDRESS_FLAT)
        return ldr & destination;
    return ldr >> 4 == destination >> 4 && ldr & destination & 0xf;
}

static bool carries_vector(uint32_t command)
{
    return (command & APIC_DELIVERY) <= APIC_DELIVER_LOWEST;
}

/* A bit for each APIC that takes the message. */
static uint64_t targets_find(const struct x86_apic_bus *bus, uint32_t command, uint32_t destination)
{
    uint64_t required = ADDRESS_PRESENT | (carries_vector(command) ? ADDRESS_ACCEPTING : 0);
    uint64_t targets = 0;
    for (unsigned cpu = 0; cpu < bus->model->cpus; cpu++) {
        uint64_t address = __atomic_load_n(&bus->apics[cpu].address, __ATOMIC_SEQ_CST);
        if ((address & required) == required &&
            address_matches(address, destination, command & APIC_LOGICAL))
            targets |= 1ull << cpu;
    }
    return targets;
}

/* Priorities belong to other threads, so arbitrate by vector as recent chipsets do. */
static uint64_t targets_pick_one(uint64_t targets, uint8_t vector)
{
    unsigned count = 0;
    for (uint64_t rest = targets; rest; rest &= rest - 1)
        count++;
    for (unsigned skip = count ? vector % count : 0; skip; skip--)
        targets &= targets - 1;
    return targets & -targets;
}

/* Returns whether it was there already. */
static bool post_signal(struct x86_apic *apic, uint32_t signal)
{
    return __atomic_fetch_or(&apic->posted_signals, signal, __ATOMIC_SEQ_CST) & signal;
}

static void post(struct x86_apic *apic, uint32_t command)
{
    uint8_t vector = command & 0xff;
    switch (command & APIC_DELIVERY) {
    case APIC_DELIVER_FIXED:
    case APIC_DELIVER_LOWEST: {
        uint64_t *posted = command & APIC_LEVEL ? apic->posted_level : apic->posted_edge;
        __atomic_fetch_or(&posted[vector / 64], 1ull << vector % 64, __ATOMIC_SEQ_CST);
        break;
    }
    case APIC_DELIVER_NMI:
        if (post_signal(apic, X86_APIC_NMI))
            post_signal(apic, APIC_POSTED_SECOND_NMI);
        break;
    case APIC_DELIVER_INIT:
        if (command & APIC_LEVEL && !(command & APIC_ASSERT))
            return;
        __atomic_fetch_and(&apic->posted_signals, ~X86_APIC_SIPI, __ATOMIC_SEQ_CST);
        post_signal(apic, X86_APIC_INIT);
        break;
    case APIC_DELIVER_SIPI:
        __atomic_store_n(&apic->posted_sipi_vector, vector, __ATOMIC_SEQ_CST);
        post_signal(apic, X86_APIC_SIPI);
        break;
    case APIC_DELIVER_EXTINT: post_signal(apic, APIC_POSTED_EXTINT); break;
    default: return;
    }
    apic->bus->hooks.wake(apic->bus->hooks.context, apic->id);
}

static void post_all(struct x86_apic_bus *bus, uint64_t targets, uint32_t command)
{
    for (; targets; targets &= targets - 1)
        post(&bus->apics[__builtin_ctzll(targets)], command);
}

void apic_send_ipi(struct x86_apic *apic, uint32_t command, uint32_t destination)
{
    uint32_t shorthand = command & APIC_SHORTHAND;
    uint8_t vector = command & 0xff;
    uint64_t self = 1ull << apic->id;
    apic->counters.ipis++;
    if ((command & APIC_DELIVERY) == APIC_DELIVER_EXTINT)
        return;
    if (carries_vector(command)) {
        command &= ~APIC_LEVEL;
        if (vector < APIC_FIRST_VECTOR) {
            apic_raise_error(apic, APIC_ERROR_SEND_VECTOR);
            return;
        }
    }
    if (shorthand || (!apic_is_x2apic(apic) && destination == 0xff))
        destination = BROADCAST;
    uint64_t targets = targets_find(apic->bus, command, destination);
    if (shorthand == APIC_TO_SELF)
        targets &= self;
    else if (shorthand == APIC_TO_OTHERS)
        targets &= ~self;
    if ((command & APIC_DELIVERY) == APIC_DELIVER_LOWEST)
        targets = targets_pick_one(targets, vector);
    if (targets & self && carries_vector(command)) {
        apic_request(apic, vector, false);
        targets &= ~self;
    }
    post_all(apic->bus, targets, command);
}

void x86_apic_bus_send_msi(struct x86_apic_bus *bus, struct engine_msi msi)
{
    enum { MSI_LOGICAL = 1 << 2, MSI_REDIRECTABLE = 1 << 3 };
    uint32_t destination = msi.address >> 12 & 0xff;
    uint32_t command = (msi.data & (APIC_LEVEL | APIC_DELIVERY | 0xff)) | APIC_ASSERT |
                       (msi.address & MSI_LOGICAL ? APIC_LOGICAL : 0);
    if (msi.address >> 20 != 0xfee || (command & APIC_DELIVERY) == APIC_DELIVER_SIPI)
        return;
    uint64_t targets = targets_find(bus, command, destination == 0xff ? BROADCAST : destination);
    if ((command & APIC_DELIVERY) == APIC_DELIVER_LOWEST || msi.address & MSI_REDIRECTABLE)
        targets = targets_pick_one(targets, command & 0xff);
    post_all(bus, targets, command);
}

void x86_apic_bus_unhalt(struct x86_apic_bus *bus, uint32_t id)
{
    if (id < bus->model->cpus && !post_signal(&bus->apics[id], X86_APIC_UNHALT))
        bus->hooks.wake(bus->hooks.context, id);
}

void x86_apic_bus_set_pic_output(struct x86_apic_bus *bus, bool level)
{
    if (!__atomic_exchange_n(&bus->pic_output, level, __ATOMIC_SEQ_CST) && level)
        bus->hooks.wake(bus->hooks.context, 0);
}
