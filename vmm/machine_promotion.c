/* Gives a restored guest its huge pages back while it runs. Each step holds the guest for a few
 * milliseconds, with its clock running. */
#include "vmm/machine_private.h"

#include "vmm/disks.h"

/* After a step, the guest runs this many times as long as the step held it. */
enum { RUN_RATIO = 4, RETRY_MS = 20 };

static void on_due(uv_timer_t *timer)
{
    struct machine *machine = timer->data;
    struct board *board = machine->board;
    /* Try again later if a snapshot is reading the memory on another thread, or if a disk is busy:
     * holding the guest would wait for its requests, and a flush can be slow. */
    if (machine->snapshot || !disks_are_idle(machine->setup.disks)) {
        uv_timer_start(timer, on_due, RETRY_MS, 0);
        return;
    }
    if (!memory_promotion_prepare(&machine->promotion)) {
        machine_end_promotion(machine);
        return;
    }
    uint64_t began = uv_hrtime();
    board_hold(board);
    bool is_huge = memory_promotion_step(&machine->promotion);
    /* If the guest has halted meanwhile, the board stays held until machine_act_on_halt(). */
    if (machine->halt == MACHINE_NO_REASON)
        board_release(board);
    if (!is_huge) {
        machine_end_promotion(machine);
        return;
    }
    machine->promoted_bytes += machine->promotion.size;
    uv_update_time(timer->loop);
    uv_timer_start(timer, on_due, RUN_RATIO * (uv_hrtime() - began) / 1000000 + 1, 0);
}

void machine_start_promotion(struct machine *machine)
{
    struct board *board = machine->board;
    struct error error;
    if (!machine->setup.engine->wants_huge_pages || board->memory.reads_layers)
        return;
    if (memory_promotion_start(&machine->promotion, &board->memory, &board->history.scan, &error)) {
        uv_timer_start(&machine->promotion_due, on_due, 0, 0);
        return;
    }
    error_log(&error, "restored memory stays in small pages");
    machine_end_promotion(machine);
}

void machine_end_promotion(struct machine *machine)
{
    uv_timer_stop(&machine->promotion_due);
    memory_promotion_free(&machine->promotion);
}
