/* What a machine does unasked: when its guest stops or reboots, or its memory proves damaged. */
#include "vmm/machine_private.h"

#include <stdatomic.h>
#include <stdio.h>

#include "vmm/disks.h"

void machine_set_status(struct machine *machine, enum machine_reason reason, const char *detail)
{
    machine->status.reason = reason;
    snprintf(machine->status.detail, sizeof machine->status.detail, "%s", detail);
    machine->observer.changed(machine->observer.serial.context);
}

/* The first reason to stop is the true one, and outranks a reason to pause. */
void machine_on_halt(void *context, enum machine_reason reason, const char *detail)
{
    struct machine *machine = context;
    uv_mutex_lock(&machine->lock);
    if (machine->halt < MACHINE_POWER_OFF && reason > machine->halt) {
        machine->halt = reason;
        snprintf(machine->halt_detail, sizeof machine->halt_detail, "%s", detail);
    }
    uv_mutex_unlock(&machine->lock);
    uv_async_send(&machine->wake);
}

void machine_on_serial_output(void *context, const uint8_t *bytes, size_t size)
{
    struct machine *machine = context;
    machine->observer.serial.output(machine->observer.serial.context, bytes, size);
    panic_watch_read(&machine->panic, bytes, size);
    if (machine->panic.has_ended)
        uv_async_send(&machine->wake);
}

void machine_on_serial_ready(void *context)
{
    const struct machine *machine = context;
    machine->observer.serial.input_ready(machine->observer.serial.context);
}

void machine_power_down(struct machine *machine)
{
    if (!machine->board)
        return;
    machine_end_snapshot(machine, "the guest stopped or rebooted");
    memory_check_cancel(&machine->check);
    machine_end_promotion(machine);
    machine->status.verifying = false;
    machine->status.memory_layers = 0;
    json_decref(machine->last_counters);
    machine->last_counters = machine_counters(machine);
    board_destroy(machine->board);
    machine->board = NULL;
    machine->promoted_bytes = 0;
    machine->halt = MACHINE_NO_REASON;
    machine->panic = (struct panic_watch){0};
}

void machine_stop(struct machine *machine, enum machine_reason reason, const char *detail)
{
    machine_power_down(machine);
    disks_close(machine->setup.disks);
    backends_close(&machine->backends);
    machine_set_status(machine, reason, detail);
}

static void reboot(struct machine *machine)
{
    struct error error;
    machine_power_down(machine);
    machine->status.reboots++;
    machine->board = board_power_on(&machine->setup, &error);
    if (machine->board && board_resume(machine->board, &error))
        machine_set_status(machine, MACHINE_NO_REASON, "");
    else
        machine_stop(machine, MACHINE_FAILED, error.message);
}

void machine_conclude_check(struct machine *machine)
{
    struct error error;
    if (!machine->status.verifying)
        return;
    bool intact = memory_check_wait(&machine->check, &error);
    machine->status.verifying = false;
    if (intact) {
        machine_start_promotion(machine);
        machine->observer.changed(machine->observer.serial.context);
    } else {
        board_pause(machine->board);
        machine_set_status(machine, MACHINE_STATE_DAMAGED, error.message);
    }
}

void machine_act_on_halt(struct machine *machine)
{
    uv_mutex_lock(&machine->lock);
    enum machine_reason reason = machine->halt;
    uv_mutex_unlock(&machine->lock);
    /* A guest that crashed may have done so because its memory is damaged. */
    bool needs_a_look = reason != MACHINE_NO_REASON || machine->panic.has_ended;
    if (needs_a_look || machine->check.finished)
        machine_conclude_check(machine);
    if (!needs_a_look || machine->status.reason == MACHINE_STATE_DAMAGED)
        return;

    board_pause(machine->board);
    char detail[sizeof machine->halt_detail];
    uv_mutex_lock(&machine->lock);
    reason = machine->halt;
    machine->halt = MACHINE_NO_REASON;
    snprintf(detail, sizeof detail, "%s", machine->halt_detail);
    uv_mutex_unlock(&machine->lock);

    if ((reason >= MACHINE_REBOOT || machine->panic.has_ended) &&
        panic_watch_confirm(&machine->panic, machine->board))
        reason = MACHINE_PANIC;
    if (reason == MACHINE_PANIC && machine->panic.message[0])
        snprintf(detail, sizeof detail, "%s", machine->panic.message);
    if (reason == MACHINE_REBOOT && !machine->setup.config->stop_on_reboot)
        reboot(machine);
    else if (reason >= MACHINE_POWER_OFF)
        machine_stop(machine, reason, detail);
    else if (reason != MACHINE_NO_REASON)
        machine_set_status(machine, reason, detail);
    else
        machine_carry_on(machine);
}

void machine_on_wake(uv_async_t *wake)
{
    struct machine *machine = wake->data;
    machine_act_on_halt(machine);
    machine_advance_snapshot(machine);
    if (atomic_exchange(&machine->backends.network.has_new_refusals, false))
        machine->observer.changed(machine->observer.serial.context);
}
