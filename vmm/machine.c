#include "vmm/machine_private.h"

#include <stdlib.h>

#include "common/members.h"
#include "common/text.h"
#include "devices/input/i8042.h"
#include "devices/vga.h"
#include "devices/virtio/gpu.h"
#include "host/descriptor.h"
#include "host/process.h"
#include "vmm/disks.h"
#include "vmm/engines.h"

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

struct backends *machine_backends(struct machine *machine)
{
    return &machine->backends;
}

json_t *gpu_card_describe(const struct gpu_card *card)
{
    return json_pack("{so so ss sI}", "name", text_from(card->name), "driver",
                     text_from(card->driver), "kind", gpu_kind_name(card->kind), "memory",
                     (json_int_t)card->memory);
}

json_t *machine_gpu(const struct machine *machine)
{
    struct device *gpu = machine->board ? machine->board->gpu : NULL;
    return gpu ? gpu_card_describe(virtio_gpu_card(gpu)) : NULL;
}

void machine_lend_gpu_memory(const struct machine *machine, struct gpu_shares *shares)
{
    shares->count = 0;
    if (machine->board && machine->board->gpu)
        virtio_gpu_lend(machine->board->gpu, shares);
}

bool machine_has_stopped(const struct machine *machine)
{
    return machine->status.reason >= MACHINE_POWER_OFF;
}

static void counter_add(void *context, const char *name, uint64_t count)
{
    json_object_set_new(context, name, json_integer((json_int_t)count));
}

static bool is_changed(void *history, uint64_t address)
{
    return memory_history_has_seen(history, address);
}

void *machine_list_code(struct machine *machine, size_t *size)
{
    const struct engine_ops *ops = machine->setup.engine;
    struct board *board = machine->board;
    bool is_as_restored = board && !machine->status.reboots && !machine->snapshot;
    if (!ops->list_code || !is_as_restored)
        return NULL;
    return ops->list_code(board->engine, is_changed, &board->history, size);
}

json_t *machine_counters(struct machine *machine)
{
    if (!machine->board)
        return json_incref(machine->last_counters);
    json_t *counters = json_object();
    machine->setup.engine->counters(machine->board->engine, counter_add, counters);
    if (machine->board->history.engine && !machine->board->history.may_log)
        counter_add(counters, "dirty_log_off", 1);
    if (machine->promoted_bytes)
        counter_add(counters, "promoted_memory", machine->promoted_bytes);
    network_add_counters(&machine->backends.network, counters);
    if (machine->board->gpu) {
        struct gpu_usage usage = virtio_gpu_usage(machine->board->gpu);
        counter_add(counters, "gpu_contexts", usage.contexts);
        counter_add(counters, "gpu_memory", usage.memory);
        counter_add(counters, "gpu_memory_limit", usage.memory_limit);
        counter_add(counters, "gpu_memory_shared", usage.shared_memory);
        counter_add(counters, "gpu_repeated_recordings", usage.repeated_recordings);
    }
    return counters;
}

bool machine_can_go_on(struct machine *machine, struct error *error)
{
    if (machine_has_stopped(machine))
        return error_set(error, ERR_WRONG_STATE, "the VM has stopped (%s)",
                         machine_reason_name(machine->status.reason));
    if (machine->status.reason == MACHINE_STATE_DAMAGED)
        return error_set(error, ERR_STATE_DAMAGED, "%s", machine->status.detail);
    return true;
}

/* Pauses the board after acting on all that the guest did up to then, a reboot included. */
static bool settle(struct machine *machine, struct error *error)
{
    while (machine_can_go_on(machine, error)) {
        board_pause(machine->board);
        if (machine->halt == MACHINE_NO_REASON)
            return true;
        machine_act_on_halt(machine);
    }
    return false;
}

void machine_carry_on(struct machine *machine)
{
    struct error error;
    if (machine->status.reason == MACHINE_NO_REASON && machine->halt == MACHINE_NO_REASON &&
        !board_resume(machine->board, &error))
        machine_set_status(machine, MACHINE_HOST_FAILURE, error.message);
}

bool machine_pause(struct machine *machine, enum machine_reason reason, struct error *error)
{
    if (!settle(machine, error))
        return false;
    if (machine->status.reason == MACHINE_NO_REASON)
        machine_set_status(machine, reason, "");
    return true;
}

bool machine_resume(struct machine *machine, struct error *error)
{
    if (!machine_can_go_on(machine, error) || !board_resume(machine->board, error))
        return false;
    if (machine->status.reason != MACHINE_NO_REASON)
        machine_set_status(machine, MACHINE_NO_REASON, "");
    return true;
}

bool machine_restack(struct machine *machine, const struct machine_config *config,
                     unsigned *changed, struct error *error)
{
    machine_end_snapshot(machine, "the disks' layers changed");
    if (!settle(machine, error))
        return false;
    bool done = disks_restack(machine->setup.disks, config, changed, error);
    machine_carry_on(machine);
    return done;
}

bool machine_press_power_button(struct machine *machine, struct error *error)
{
    if (!machine_can_go_on(machine, error))
        return false;
    chipset_press_power_button(machine->board->chipset);
    return true;
}

bool machine_screenshot(struct machine *machine, uv_file file, struct error *error)
{
    if (!machine_can_go_on(machine, error))
        return false;
    struct board *board = machine->board;
    error_set(error, ERR_NO_SCREEN,
              "a VM that boots its kernel directly has no screen; use --firmware or --gpu");
    size_t size = 0;
    uint8_t *png = board->gpu ? virtio_gpu_screenshot(board->gpu, &size, error) : NULL;
    if (board->vga)
        png = vga_screenshot(board->vga, &size, error);
    else if (!png && board->firmware)
        png = firmware_screenshot(board->firmware, &size, error);
    bool written = png && descriptor_write(file, png, size, 0, "the screenshot", error);
    free(png);
    return written;
}

json_t *machine_read_screen(struct machine *machine, struct error *error)
{
    if (!machine_can_go_on(machine, error))
        return NULL;
    if (!machine->board->vga) {
        error_set(
            error, ERR_NO_SCREEN,
            "only a VM that has booted through the BIOS, without --gpu, has a screen of text");
        return NULL;
    }
    char *text = vga_read_text(machine->board->vga);
    json_t *screen = json_pack("{ss*}", "text", text);
    free(text);
    return screen;
}

static bool keys_serve(struct machine *machine, json_t *arguments, struct error *error)
{
    const char *text = text_member(arguments, "text", NULL);
    if (machine_has_stopped(machine))
        return error_set(error, ERR_WRONG_STATE, "the VM has stopped");
    struct device *keyboard = machine->board->keyboard;
    if (!keyboard)
        return error_set(error, ERR_NO_KEYBOARD,
                         "the VM has no keyboard; use `berth console`, or stop the VM and run "
                         "`berth set NAME --keyboard on`");
    if (text && machine->status.reason != MACHINE_NO_REASON)
        return error_set(error, ERR_WRONG_STATE, "the VM is not running");
    if (member_is_on(arguments, "cancel"))
        i8042_cancel(keyboard);
    return !text || i8042_type(keyboard, text, member_is_on(arguments, "literal"), error);
}

json_t *machine_keys(struct machine *machine, json_t *arguments, struct error *error)
{
    if (!keys_serve(machine, arguments, error))
        return NULL;
    return json_pack("{s:i}", "waiting", (int)i8042_waiting(machine->board->keyboard));
}

void machine_kill(struct machine *machine)
{
    if (!machine_has_stopped(machine))
        machine_stop(machine, MACHINE_KILLED, "");
}

void machine_abandon(struct machine *machine)
{
    machine->setup.leaves_memory = host_process_may_leave_mappings();
    machine_kill(machine);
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
        !backends_open(setup->backends, &setup->config->backends, error))
        return false;
    bool restoring = setup->config->saved.state != MACHINE_NO_FILE;
    machine->backends.is_copy = setup->config->saved.new_generation;
    machine->status = (struct machine_status){
        .reason = MACHINE_SAVED, /* a boot too: no user paused it, so a new daemon resumes it */
        .engine = setup->engine->name,
        .memory_layers = setup->config->saved.layer_count,
        .verifying = restoring,
    };
    machine->board = restoring ? board_restore(setup, error) : board_power_on(setup, error);
    return machine->board &&
           (!restoring ||
            memory_check_start(&machine->check, &machine->board->memory,
                               setup->config->saved.check_later_ms, &machine->wake, error));
}

struct machine *machine_create(uv_loop_t *loop, const struct machine_config *config,
                               const struct machine_observer *observer, struct error *error)
{
    struct machine *machine = calloc(1, sizeof *machine);
    if (!machine || uv_mutex_init(&machine->lock) != 0 ||
        uv_async_init(loop, &machine->wake, machine_on_wake) != 0) {
        free(machine);
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    uv_timer_init(loop, &machine->promotion_due);
    machine->wake.data = machine->promotion_due.data = machine;
    machine->observer = *observer;
    machine->backends.network.guest_memory = config->memory;
    machine->backends.network.wake = &machine->wake;
    machine->setup = (struct board_setup){
        .loop = loop,
        .config = config,
        .backends = &machine->backends,
        .serial = {machine, machine_on_serial_output, machine_on_serial_ready},
        .halted = machine_on_halt,
        .machine = machine,
    };
    if (machine_build(machine, error))
        return machine;
    machine_destroy(machine);
    return NULL;
}

static void on_closed(uv_handle_t *handle)
{
    struct machine *machine = handle->data;
    if (++machine->closed_handles < 2)
        return;
    json_decref(machine->last_counters);
    uv_mutex_destroy(&machine->lock);
    free(machine);
}

void machine_destroy(struct machine *machine)
{
    machine_power_down(machine);
    disks_close(machine->setup.disks);
    backends_close(&machine->backends);
    uv_close((uv_handle_t *)&machine->wake, on_closed);
    uv_close((uv_handle_t *)&machine->promotion_due, on_closed);
}
