/* One vCPU of the whp engine on the double, in real mode, for tests of what no guest reaches. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "vmm/whp/whp.h"

#include <cmocka.h>

/* RAM starts at 0. A write to any port ends the run. */
enum { PAGE = 4096, RAM = 8 * PAGE, CODE = PAGE, DEVICE = 0xc000 };

extern struct rig {
    struct x86_model model;
    struct engine *engine;
    struct x86_cpu_state cpu;
    struct error error;
    uint8_t *ram, *window;
    unsigned device_writes;
    uint64_t last_written;
} rig;

/* Makes the rig anew, with these of the double's quirks. */
void rig_start(const char *quirks, unsigned fallbacks);
int rig_stop(void **state);

#define STOP "\xe6\xf4"
#define TRY(code) rig_run(code STOP, sizeof(code STOP) - 1)
#define RUN(code) assert_int_equal(TRY(code), ENGINE_KICKED)
enum engine_stop rig_run(const char *code, size_t size);

uint64_t rig_counter(const char *name); /* the engine's */

/* Ends the rig, and returns a count from the double's report. */
uint64_t rig_reported(const char *name);

#define TEST(name) cmocka_unit_test_teardown(name, rig_stop)
