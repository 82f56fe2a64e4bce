#include "vmm/machine.h"

#include <stdio.h>
#include <stdlib.h>

#include "host/descriptor.h"
#include "vmm/disks.h"
#include "vmm/engines.h"
#include "vmm/memory_check.h"
#include "vmm/panic_watch.h"

struct machine {
    struct board_setup setup;
    struct machine_observer observer;
    struct machine_status status;
    struct board *board; /* NULL once stopped */
    struct links links;
    struct memory_check check;
    struct panic_watch panic;
    json_t *last_counters;

    /* News from other threads. */
    uv_async_t wake;
    uv_mutex_t lock;
    enum machine_reason halt;
    char halt_detail[1024];
};

const char *machine_reason_name(enum machine_reason reason)
{
    static const char *const names[] = {
        [MACHINE_REQUESTED] = "requested",
        [MACHINE_SAVED] = "saved",
        [MACHINE_HOST_FAILURE] = "host_failure",
        [MACHINE_STATE_DAMAGED] = "state_damaged",
        [MACHINE_POWER_OFF] = "power_off",
        [MACHINE_REBOOT] = "reboot",
        [MACHINE_PANIC] = "panic",
        [MACHINE_TRIPLE_FAULT] = "triple_fault",
        [MACHINE_KILLED] = "killed",
        [MACHINE_FAILED] = "failed",
    };
    return names[reason];
}

const struct machine_status *machine_status(const struct machine *machine)
{
    return &machine->status;
}

struct links *machine_links(struct machine *machine)
{
    return &machine->links;
}

bool machine_has_stopped(const struct machine *machine)
{
    return machine->status.reason >= MACHINE_POWER_OFF;
}

static void status_set(struct machine *machine, enum machine_reason reason, const char *detail)
{
    machine->status.reason = reason;
    snprintf(machine->status.detail, sizeof machine->status.detail, "%s", detail);
    machine->observer.changed(machine->observer.serial.context);
}

static void counter_add(void *context, const char *name, uint64_t count)
{
    json_object_set_new(context, name, json_integer((json_int_t)count));
}

json_t *machine_counters(struct machine *machine)
{
    if (!machine->board)
        return json_incref(machine->last_counters);
    json_t *counters = json_object();
    machine->setup.engine->counters(machine->board->engine, counter_add, counters);
    return counters;
}

/* The first reason to stop is the true one, and outranks a reason to pause. */
static void on_halt(void *context, enum machine_reason reason, const char *detail)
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

static void on_serial_output(void *context, const uint8_t *bytes, size_t size)
{
    struct machine *machine = context;
    machine->observer.serial.output(machine->observer.serial.context, bytes, size);
    panic_watch_read(&machine->panic, bytes, size);
    if (machine->panic.has_ended)
        uv_async_send(&machine->wake);
}

static void on_serial_ready(void *context)
{
    const struct machine *machine = context;
    machine->observer.serial.input_ready(machine->observer.serial.context);
}

static void power_down(struct machine *machine)
{
    if (!machine->board)
        return;
    memory_check_cancel(&machine->check);
    machine->status.verifying = false;
    machine->status.memory_layers = 0;
    json_decref(machine->last_counters);
    machine->last_counters = machine_counters(machine);
    board_destroy(machine->board);
    machine->board = NULL;
    machine->halt = MACHINE_NO_REASON;
    machine->panic = (struct panic_watch){0};
}

static void stop(struct machine *machine, enum machine_reason reason, const char *detail)
{
    power_down(machine);
    disks_close(machine->setup.disks);
    links_close(&machine->links);
    status_set(machine, reason, detail);
}

static void reboot(struct machine *machine)
{
    struct error error;
    power_down(machine);
    machine->status.reboots++;
    machine->board = board_power_on(&machine->setup, &error);
    if (machine->board && board_resume(machine->board, &error))
        status_set(machine, MACHINE_NO_REASON, "");
    else
        stop(machine, MACHINE_FAILED, error.message);
}

static void check_conclude(struct machine *machine)
{
    struct error error;
    if (!machine->status.verifying)
        return;
    bool intact = memory_check_wait(&machine->check, &error);
    machine->status.verifying = false;
    if (intact) {
        machine->observer.changed(machine->observer.serial.context);
    } else {
        board_pause(machine->board);
        status_set(machine, MACHINE_STATE_DAMAGED, error.message);
    }
}

static void news_handle(struct machine *machine)
{
    uv_mutex_lock(&machine->lock);
    enum machine_reason reason = machine->halt;
    uv_mutex_unlock(&machine->lock);
    /* A guest that crashed may have done so because its memory is damaged. */
    bool needs_a_look = reason != MACHINE_NO_REASON || machine->panic.has_ended;
    if (needs_a_look || machine->check.finished)
        check_conclude(machine);
    if (!needs_a_look || machine->status.reason == MACHINE_STATE_DAMAGED)
        return;

    board_pause(machine->board);
    char detail[sizeof machine->halt_detail];
    uv_mutex_lock(&machine->lock);
    reason = machine->halt;
    machine->halt = MACHINE_NO_REASON;
    snprintf(detail, sizeof detail, "%s", machine->halt_detail);
    uv_mutex_unlock(&machine->lock);

    struct error error;
    if ((reason >= MACHINE_REBOOT || machine->panic.has_ended) &&
        panic_watch_confirm(&machine->panic, machine->board))
        reason = MACHINE_PANIC;
    if (reason == MACHINE_PANIC && machine->panic.message[0])
        snprintf(detail, sizeof detail, "%s", machine->panic.message);
    if (reason == MACHINE_REBOOT && !machine->setup.config->stop_on_reboot)
        reboot(machine);
    else if (reason >= MACHINE_POWER_OFF)
        stop(machine, reason, detail);
    else if (reason != MACHINE_NO_REASON)
        status_set(machine, reason, detail);
    else if (machine->status.reason == MACHINE_NO_REASON && !board_resume(machine->board, &error))
        status_set(machine, MACHINE_HOST_FAILURE, error.message);
}

static void on_wake(uv_async_t *wake)
{
    news_handle(wake->data);
}

static bool can_go_on(struct machine *machine, struct error *error)
{
    if (machine_has_stopped(machine))
        return error_set(error, "wrong_state", "the VM has stopped (%s)",
                         machine_reason_name(machine->status.reason));
    if (machine->status.reason == MACHINE_STATE_DAMAGED)
        return error_set(error, "state_damaged", "%s", machine->status.detail);
    return true;
}

/* Pauses the board after acting on all that the guest did up to then, a reboot included. */
static bool settle(struct machine *machine, struct error *error)
{
    while (can_go_on(machine, error)) {
        board_pause(machine->board);
        if (machine->halt == MACHINE_NO_REASON)
            return true;
        news_handle(machine);
    }
    return false;
}

bool machine_pause(struct machine *machine, struct error *error)
{
    if (!settle(machine, error))
        return false;
    if (machine->status.reason == MACHINE_NO_REASON)
        status_set(machine, MACHINE_REQUESTED, "");
    return true;
}

bool machine_resume(struct machine *machine, struct error *error)
{
    if (!can_go_on(machine, error) || !board_resume(machine->board, error))
        return false;
    if (machine->status.reason != MACHINE_NO_REASON)
        status_set(machine, MACHINE_NO_REASON, "");
    return true;
}

bool machine_verify(struct machine *machine, struct error *error)
{
    check_conclude(machine);
    return can_go_on(machine, error);
}

bool machine_save(struct machine *machine, uv_file state, uv_file memory, bool incremental,
                  struct error *error)
{
    /* Unchecked memory must not come out with a good checksum. */
    if (!machine_verify(machine, error) || !settle(machine, error))
        return false;
    /* A reboot may have come between the caller's look at the layers and now. */
    if ((!incremental || machine->status.memory_layers > 0 ||
         error_set(error, "wrong_state", "the guest has just rebooted; try again")) &&
        disks_sync(machine->setup.disks, error) &&
        board_save(machine->board, state, memory, incremental, error)) {
        status_set(machine, MACHINE_SAVED, "");
        return true;
    }
    struct error cause;
    if (machine->status.reason == MACHINE_NO_REASON && !board_resume(machine->board, &cause))
        status_set(machine, MACHINE_HOST_FAILURE, cause.message);
    return false;
}

bool machine_press_power_button(struct machine *machine, struct error *error)
{
    if (!can_go_on(machine, error))
        return false;
    chipset_press_power_button(machine->board->chipset);
    return true;
}

bool machine_screenshot(struct machine *machine, uv_file file, struct error *error)
{
    if (!can_go_on(machine, error))
        return false;
    if (!machine->board->firmware)
        return error_set(error, "no_screen",
                         "a VM that boots its kernel directly has no screen; use --firmware");
    size_t size;
    uint8_t *png = firmware_screenshot(machine->board->firmware, &size, error);
    bool written = png && descriptor_write(file, png, size, 0, "the screenshot", error);
    free(png);
    return written;
}

void machine_kill(struct machine *machine)
{
    if (!machine_has_stopped(machine))
        stop(machine, MACHINE_KILLED, "");
}

size_t machine_serial_input(struct machine *machine, const uint8_t *bytes, size_t size)
{
    return machine->board ? serial_input(machine->board->serial, bytes, size) : size;
}

static bool machine_build(struct machine *machine, struct error *error)
{
    struct board_setup *setup = &machine->setup;
    if (!machine_config_check(setup->config, error))
        return false;
    setup->engine = engine_choose(setup->config->engine, error);
    if (!setup->engine || !disks_open(setup->disks, setup->config, error) ||
        !links_open(setup->links, &setup->config->links, error))
        return false;
    bool restoring = setup->config->saved.state != MACHINE_NO_FILE;
    machine->status = (struct machine_status){
        .reason = restoring ? MACHINE_SAVED : MACHINE_REQUESTED,
        .engine = setup->engine->name,
        .memory_layers = setup->config->saved.layer_count,
        .verifying = restoring,
    };
    machine->board = restoring ? board_restore(setup, error) : board_power_on(setup, error);
    return machine->board &&
           (!restoring ||
            memory_check_start(&machine->check, &machine->board->memory, &machine->wake, error));
}

struct machine *machine_create(uv_loop_t *loop, const struct machine_config *config,
                               const struct machine_observer *observer, struct error *error)
{
    struct machine *machine = calloc(1, sizeof *machine);
    if (!machine || uv_mutex_init(&machine->lock) != 0 ||
        uv_async_init(loop, &machine->wake, on_wake) != 0) {
        free(machine);
        error_set(error, "out_of_memory", "out of memory");
        return NULL;
    }
    machine->wake.data = machine;
    machine->observer = *observer;
    machine->setup = (struct board_setup){
        .loop = loop,
        .config = config,
        .links = &machine->links,
        .serial = {machine, on_serial_output, on_serial_ready},
        .halted = on_halt,
        .machine = machine,
    };
    if (machine_build(machine, error))
        return machine;
    machine_destroy(machine);
    return NULL;
}

static void on_closed(uv_handle_t *wake)
{
    struct machine *machine = wake->data;
    json_decref(machine->last_counters);
    uv_mutex_destroy(&machine->lock);
    free(machine);
}

void machine_destroy(struct machine *machine)
{
    power_down(machine);
    disks_close(machine->setup.disks);
    links_close(&machine->links);
    uv_close((uv_handle_t *)&machine->wake, on_closed);
}
