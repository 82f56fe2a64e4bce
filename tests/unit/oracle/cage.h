/* A hostile guest on two engines at once, among host memory that it must not reach.
 *
 * Touching a guard page ends the process, and a changed canary fails the test. The engines lie at
 * different host addresses and get different canaries, so whatever leaks makes them differ. */
#pragma once

#include "tests/unit/oracle/rig.h"

enum { CAGE_ENGINES = 2, CAGE_ISLANDS = 3, CAGE_CODE_SIZE = 2 * X86_PAGE_SIZE };
enum { CAGE_RAM_SIZE = RIG_OWN_SIZE + CAGE_CODE_SIZE + X86_PAGE_SIZE };
enum { CAGE_PAGES = CAGE_RAM_SIZE / X86_PAGE_SIZE + CAGE_ISLANDS + 2 };

struct cage {
    struct dice dice;
    struct cell {
        struct rig *rig;
        uint8_t *islands[CAGE_ISLANDS]; /* slots of one page; the last has canaries beside it */
        uint8_t *pages[CAGE_PAGES];
        struct x86_cpu_state end;
    } cells[CAGE_ENGINES];
    uint8_t pristine[CAGE_PAGES][X86_PAGE_SIZE];
    unsigned runs, compared, kicked;
};

struct cage *cage_create(unsigned stream);
void cage_destroy(struct cage *cage);

void cage_write_code(struct cage *cage, unsigned offset, const void *bytes, size_t size);

/* An address at which the host has something, or near an edge of guest memory. */
uint64_t cage_draw_address(struct cage *cage, bool of_engine_too);

void cage_draw_state(struct cage *cage, unsigned code_size, bool kernel, bool of_engine_too,
                     struct x86_cpu_state *state);

/* Returns NULL, or what went wrong. If the code `repeats`, the engines must agree in every bit. */
const char *cage_run(struct cage *cage, const struct x86_cpu_state *state, bool repeats);
