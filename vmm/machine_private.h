/* What the files that implement vmm/machine.h share. */
#pragma once

#include "vmm/machine.h"
#include "vmm/memory/check.h"
#include "vmm/memory/promotion.h"
#include "vmm/panic_watch.h"

struct machine {
    struct board_setup setup;
    struct machine_observer observer;
    struct machine_status status;
    struct board *board; /* NULL once stopped */
    struct backends backends;
    struct memory_check check;
    struct memory_promotion promotion;
    uv_timer_t promotion_due;
    uint64_t promoted_bytes;
    struct snapshot_job *snapshot; /* the one being taken */
    struct panic_watch panic;
    json_t *last_counters;
    unsigned closed_handles;

    /* News from other threads. */
    uv_async_t wake;
    uv_mutex_t lock;
    enum machine_reason halt;
    char halt_detail[1024];
};

void machine_set_status(struct machine *machine, enum machine_reason reason, const char *detail);
void machine_power_down(struct machine *machine);
void machine_stop(struct machine *machine, enum machine_reason reason, const char *detail);

/* Waits for the check of restored memory, and pauses the machine if it found damage. */
void machine_conclude_check(struct machine *machine);
void machine_act_on_halt(struct machine *machine);

/* Starts moving restored memory into huge pages, on a timer. Call it once the memory has proved
 * intact. */
void machine_start_promotion(struct machine *machine);
void machine_end_promotion(struct machine *machine);

/* Fails once it has stopped, or its memory has proved damaged. */
bool machine_can_go_on(struct machine *machine, struct error *error);

/* Ends a board_pause() that the status does not show, unless a halt has come meanwhile. */
void machine_carry_on(struct machine *machine);

/* Takes the next step if it is due. */
void machine_advance_snapshot(struct machine *machine);

/* Cancels the snapshot that is being taken, or waits for it if only syncing is left. */
void machine_end_snapshot(struct machine *machine, const char *cause);

/* The board's and the loop's callbacks. */
void machine_on_halt(void *context, enum machine_reason reason, const char *detail);
void machine_on_serial_output(void *context, const uint8_t *bytes, size_t size);
void machine_on_serial_ready(void *context);
void machine_on_wake(uv_async_t *wake);
