/* One machine from start to stop, through pauses, saves and reboots. All calls, to it and from it,
 * are on its loop's thread. */
#pragma once

#include "vmm/board.h"

struct gpu_card;
struct machine;

struct machine_status {
    enum machine_reason reason; /* none while it runs */
    char detail[1024];
    const char *engine;
    unsigned reboots;
    unsigned memory_layers; /* that it was restored from; none after a reboot */
    bool verifying;         /* those layers */
};

struct machine_observer {
    struct serial_backend serial;
    void (*changed)(void *context); /* after each change of status, with `serial.context` */
};

/* The machine starts paused. `config` and its files must outlive it. */
struct machine *machine_create(uv_loop_t *loop, const struct machine_config *config,
                               const struct machine_observer *observer, struct error *error);

/* The loop has to run once more before it can be closed. */
void machine_destroy(struct machine *machine);

const struct machine_status *machine_status(const struct machine *machine);
struct backends *machine_backends(struct machine *machine);
json_t *machine_gpu(const struct machine *machine); /* its card, or NULL */

/* The caller closes the files. */
void machine_lend_gpu_memory(const struct machine *machine, struct gpu_shares *shares);
bool machine_has_stopped(const struct machine *machine);
const char *machine_reason_name(enum machine_reason reason);

/* Describes a card as the API shows it. */
json_t *gpu_card_describe(const struct gpu_card *card);

/* A machine that is paused already keeps its reason. */
bool machine_pause(struct machine *machine, enum machine_reason reason, struct error *error);
bool machine_resume(struct machine *machine, struct error *error);
bool machine_press_power_button(struct machine *machine, struct error *error);

/* Writes the screen into the empty `file` as a PNG image. */
bool machine_screenshot(struct machine *machine, uv_file file, struct error *error);

/* Returns an object, which has the member `text` if the screen is in a text mode. */
json_t *machine_read_screen(struct machine *machine, struct error *error);

/* Serves the worker's call `keys`; NULL on failure. */
json_t *machine_keys(struct machine *machine, json_t *arguments, struct error *error);

/* Stops it at once, as pulling the plug would, and closes its disks. */
void machine_kill(struct machine *machine);

/* As machine_kill(), for a process that is about to exit. It leaves the memory for the exit to
 * free, so that the caller need not wait for that. */
void machine_abandon(struct machine *machine);

/* `error` is NULL on success; `pause_ns` is the longest that the guest stood still. */
typedef void machine_snapshot_done(void *context, uint64_t pause_ns, const struct error *error);

/* Calls `done` once, and needs the files until then. One that suspends and is not live is done
 * before this returns. */
void machine_take_snapshot(struct machine *machine, const struct machine_snapshot *snapshot,
                           machine_snapshot_done *done, void *context);

/* In bytes of memory; the total grows as the guest writes. False if none is being taken. */
bool machine_snapshot_progress(const struct machine *machine, uint64_t *done, uint64_t *total);

/* As disks_restack(), in a pause of its own. */
bool machine_restack(struct machine *machine, const struct machine_config *config,
                     unsigned *changed, struct error *error);

/* Returns how much was taken; the back end's input_ready() says when there is room again. */
size_t machine_serial_input(struct machine *machine, const uint8_t *bytes, size_t size);

/* Lists the code that the guest has run, for soft_prepare_code() in a sibling's worker. Pages that
 * have changed since the restore are left out. The caller frees the list, which may be NULL. */
void *machine_list_code(struct machine *machine, size_t *size);

/* The engine's counters since the last power-on or restore; they stay readable after a stop. */
json_t *machine_counters(struct machine *machine);
