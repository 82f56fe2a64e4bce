/* One address space twice over: in this process for the host CPU, and in a guest. */
#pragma once

#include <Zydis/Zydis.h>

#include "tests/unit/oracle/native.h"
#include "tests/unit/oracle/rig.h"

enum { CODE_PAGES = 4, DATA_PAGES = 16, STACK_PAGES = 2 };
enum { TWIN_PAGES = CODE_PAGES + DATA_PAGES + STACK_PAGES };
enum { CODE_SIZE = CODE_PAGES * X86_PAGE_SIZE, DATA_SIZE = DATA_PAGES * X86_PAGE_SIZE };

/* Data pages that are not plain. The rest lie on scattered frames. */
enum {
    PAGE_ADJOINING = 4, /* its frame follows the page before */
    PAGE_OF_DEVICE = 6,
    PAGE_READ_ONLY = 8,
    PAGE_ABSENT = 10,
    PAGE_REPEATING_FIRST = 12,
    PAGE_OF_ROM = 14,
};

struct twin_page {
    uint64_t linear, entry;
    uint8_t *native, *guest; /* writable views, NULL if absent */
};

/* What a comparison overlooks. */
struct leeway {
    uint32_t flags, gprs;
    bool memory, vectors, fault_address, everything;
    bool which_fault; /* two are due, in an order that no program can rely on */
};

struct twins {
    struct rig *rig;
    struct native native;
    uint8_t *view;
    struct twin_page pages[TWIN_PAGES];
    uint64_t withheld_faults;
};

/* Skips the test, saying why, if the host cannot run code of that size. */
struct twins *twins_create(unsigned code_size, struct dice *dice);
void twins_destroy(struct twins *twins);

/* Whether the host CPU may be sent there: it finds the twins' pages or a fault. */
bool twins_is_safe(uint64_t linear);

bool twins_permit(struct twins *twins, uint64_t linear, bool write);

/* These pass over bytes that are not mapped. */
void twins_write(struct twins *twins, uint64_t linear, const void *bytes, size_t size);
void twins_read(struct twins *twins, uint64_t linear, void *bytes, size_t size);
void twins_overlook(struct twins *twins, uint64_t linear, size_t size);
void twins_overlook_all(struct twins *twins);

/* Takes rights to some pages from the guest, until it faults on them. Flush its TLB next. */
void twins_withhold(struct twins *twins, struct dice *dice, unsigned odds);

/* Runs the guest on to its next exception that the host has too. */
void twins_run_guest(struct twins *twins, struct snapshot *cpu, struct dice *dice);

/* twins_compare.c: prints every difference, and returns whether there is none. */
bool twins_agree(struct twins *twins, const struct snapshot *native, const struct snapshot *guest,
                 struct leeway leeway);
ZydisMachineMode machine_mode_of(unsigned code_size);
void twins_print_state(const struct snapshot *cpu);
void twins_print_code(const uint8_t *bytes, size_t size, uint64_t rip, unsigned code_size);
