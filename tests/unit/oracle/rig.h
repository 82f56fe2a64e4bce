/* The least machine around the soft engine: RAM, page tables, and exception handlers that stop the
 * vCPU. It drives the engine through vmm/engine.h. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <uv.h>

#include "tests/unit/oracle/snapshot.h"
#include "vmm/engine.h"

#include <cmocka.h>

/* The rig's own frames come first. The device and the ROM are a page each and act like RAM. */
enum { RIG_CPUS = 2, RIG_OWN_SIZE = 16 * X86_PAGE_SIZE };
enum { RIG_DEVICE = 0x40000000, RIG_ROM = 0x40002000 };

/* Most programs are too short to get traces. So runs take turns at this many paces, at which code
 * gets hot at once, soon or as usual. */
enum { RIG_PACES = 5 };

enum { PAGE_PRESENT = 1, PAGE_WRITABLE = 2, PAGE_USER = 4, PAGE_LARGE = 0x80, PAGE_OPEN = 7 };
#define PAGE_NO_EXECUTE (1ull << 63)

/* Every mapping below 512 GiB appears here too. */
#define RIG_ALIAS 0x2a0000000000ull

struct rig {
    struct engine *engine;
    struct x86_model model;
    uint8_t *ram, *rom; /* each between pages that the host cannot touch */
    size_t ram_size;
    uint64_t next_table;
    uint8_t device[X86_PAGE_SIZE];
    unsigned device_reads, device_writes; /* in bytes */
    _Atomic unsigned stops;               /* that handlers asked for */
    unsigned kick_countdown;              /* of accesses to the device */

    /* A watchdog ends the process if run() never returns, and kicks first if `impatient`. */
    uv_thread_t watchdog;
    _Atomic bool impatient, closing;
    _Atomic unsigned patience_ms;
    _Atomic unsigned runs[RIG_CPUS]; /* odd during one */
};

struct rig *rig_create(size_t ram_size);
void rig_destroy(struct rig *rig);

/* The page table entry for an address, with tables made as needed. */
uint64_t *rig_entry(struct rig *rig, uint64_t linear, bool large);

/* Writes RAM as a device would. */
void rig_write(struct rig *rig, uint64_t physical, const void *bytes, size_t size);

void rig_state(const struct rig *rig, unsigned index, const struct snapshot *cpu,
               struct x86_cpu_state *state);
void rig_set(struct rig *rig, unsigned index, const struct x86_cpu_state *state);
void rig_get(struct rig *rig, unsigned index, struct x86_cpu_state *state);
void rig_start(struct rig *rig, unsigned index, const struct snapshot *cpu);

/* Runs up to an exception or a kick. */
enum engine_stop rig_enter(struct rig *rig, unsigned index);

/* The same, and tells how the program stood then. Any other vCPU may be running. */
void rig_run(struct rig *rig, unsigned index, struct snapshot *cpu);

/* Has the handler return, at the next run, to `cpu`'s RIP and flags. */
void rig_return(struct rig *rig, unsigned index, const struct snapshot *cpu);

/* Clears the arithmetic flags that the handler would return to. */
void rig_forget_flags(struct rig *rig, unsigned index);

uint64_t rig_counter(struct rig *rig, const char *name);

/* Zeroed memory between pages that the host cannot touch. */
uint8_t *rig_allocate_guarded(size_t size);
void rig_free_guarded(uint8_t *memory, size_t size);

/* rig_tables.c */
enum { RIG_STOP_PORT = 0x80 };
void rig_build_tables(struct rig *rig);
