/* A snapshot has three steps, and the guest stands still only for the second:
 *   1. on a thread, if it is live: most of the memory is copied;
 *   2. on the loop: the vCPUs and devices are read, the rest is copied, the disks switch;
 *   3. on a thread, unless it suspends: everything is synced. */
#include "vmm/machine_private.h"

#include <stdlib.h>

#include "vmm/disks.h"
#include "vmm/memory/live.h"
#include "vmm/state_file.h"

enum step { AWAITING_CHECK, COPYING, SYNCING };

struct snapshot_job {
    struct machine *machine;
    struct machine_snapshot files;
    machine_snapshot_done *done;
    void *context;

    enum step step;
    uv_thread_t thread;
    bool has_thread;
    _Atomic bool thread_finished;
    bool failed;
    struct error error;

    struct memory_save save;
    struct memory_live live;
    uint8_t *records;
    size_t records_size;
};

/* Runs `work` on a paused machine, which then goes on if it was running. */
static bool while_paused(struct snapshot_job *job, bool (*work)(struct snapshot_job *), bool stays)
{
    struct machine *machine = job->machine;
    if (!machine_can_go_on(machine, &job->error))
        return false;
    board_pause(machine->board);
    memory_live_end(&job->live);
    /* The news of a halt is on its way. Only after a host failure is the guest still there. */
    bool done = machine->halt >= MACHINE_POWER_OFF
                    ? error_set(&job->error, ERR_WRONG_STATE, "the guest stopped or rebooted")
                    : work(job);
    if (!done || !stays)
        machine_carry_on(machine);
    return done;
}

static bool history_start(struct snapshot_job *job)
{
    return board_history_start(job->machine->board, false, &job->error);
}

static bool prepare(struct snapshot_job *job)
{
    struct board *board = job->machine->board;
    struct memory_table *parent = &job->save.parent;
    const struct page_set *written = NULL;
    if (!machine_can_go_on(job->machine, &job->error))
        return false;
    vcpus_longest_stop(board->vcpus);
    if (!board->history.engine && !while_paused(job, history_start, false))
        return false;
    /* If the parent cannot be read, all memory is saved instead of failing. */
    if (job->files.parent != MACHINE_NO_FILE &&
        state_file_load_table(job->files.parent, board->memory.size, parent, NULL, NULL,
                              &job->error))
        written = memory_history_since(&board->history, parent->id);
    job->save.ever_written = memory_history_ever(&board->history);
    job->live.save = &job->save;
    job->live.history = &board->history;
    job->live.vcpus = board->vcpus;
    job->live.disks = job->machine->setup.disks;
    return disks_prepare_push(job->machine->setup.disks, job->files.overlays, &job->error) &&
           memory_save_start(&job->save, &board->memory, job->files.memory, written, &job->error);
}

static bool capture(struct snapshot_job *job)
{
    job->records = board_save(job->machine->board, &job->save, &job->records_size, &job->error);
    if (job->records)
        disks_push(job->machine->setup.disks);
    return job->records;
}

static bool files_finish(struct snapshot_job *job)
{
    struct block **disks = job->machine->setup.disks;
    if (!(job->files.suspend ? disks_sync : disks_sync_frozen)(disks, &job->error))
        return false;
    if (!memory_save_finish(&job->save, &job->error))
        return false;
    return state_file_save(job->files.state, job->records, job->records_size, &job->save.table,
                           &job->error);
}

static bool suspend(struct snapshot_job *job)
{
    return capture(job) && files_finish(job);
}

static void job_thread(void *argument)
{
    struct snapshot_job *job = argument;
    job->failed =
        !(job->step == COPYING ? memory_live_copy(&job->live, &job->error) : files_finish(job));
    job->thread_finished = true;
    uv_async_send(&job->machine->wake);
}

static bool thread_start(struct snapshot_job *job, enum step step)
{
    job->step = step;
    job->thread_finished = false;
    job->has_thread = uv_thread_create(&job->thread, job_thread, job) == 0;
    return job->has_thread ||
           error_set(&job->error, ERR_OUT_OF_RESOURCES, "the host cannot start another thread");
}

static void thread_join(struct snapshot_job *job)
{
    if (job->has_thread)
        uv_thread_join(&job->thread);
    job->has_thread = false;
}

static void job_end(struct snapshot_job *job, bool succeeded)
{
    struct machine *machine = job->machine;
    memory_live_end(&job->live);
    if (machine->board)
        memory_history_release_log(&machine->board->history);
    disks_cancel_push(machine->setup.disks);
    machine->snapshot = NULL;
    if (succeeded && job->files.suspend)
        machine_set_status(machine, MACHINE_SAVED, "");
    job->done(job->context, succeeded ? vcpus_longest_stop(machine->board->vcpus) : 0,
              succeeded ? NULL : &job->error);
    memory_save_free(&job->save);
    free(job->records);
    free(job);
}

static void job_capture(struct snapshot_job *job)
{
    bool suspends = job->files.suspend;
    bool captured = while_paused(job, suspends ? suspend : capture, suspends);
    if (captured)
        memory_history_release_log(&job->machine->board->history);
    if (!captured || suspends || !thread_start(job, SYNCING))
        job_end(job, captured && suspends);
}

void machine_advance_snapshot(struct machine *machine)
{
    struct snapshot_job *job = machine->snapshot;
    /* Restored memory is checked first: a new checksum would hide existing damage. */
    if (!job || machine->status.verifying || (job->has_thread && !job->thread_finished))
        return;
    thread_join(job);
    if (job->failed || job->step == SYNCING) {
        job_end(job, !job->failed);
        return;
    }
    if (job->step == COPYING) {
        job_capture(job);
        return;
    }
    bool is_live = job->files.live && machine->status.reason == MACHINE_NO_REASON;
    if (!prepare(job))
        job_end(job, false);
    else if (!is_live || !memory_history_hold_log(&machine->board->history))
        job_capture(job);
    else if (!thread_start(job, COPYING))
        job_end(job, false);
}

void machine_end_snapshot(struct machine *machine, const char *cause)
{
    struct snapshot_job *job = machine->snapshot;
    if (!job)
        return;
    job->save.cancel = true;
    thread_join(job);
    if (job->step != SYNCING)
        error_set(&job->error, ERR_WRONG_STATE, "the snapshot was cut short: %s", cause);
    job_end(job, job->step == SYNCING && !job->failed);
}

void machine_take_snapshot(struct machine *machine, const struct machine_snapshot *snapshot,
                           machine_snapshot_done *done, void *context)
{
    struct error error;
    machine_end_snapshot(machine, "another one began");
    if (!snapshot->live && snapshot->suspend)
        machine_conclude_check(machine);
    else if (machine->status.verifying)
        memory_check_skip_delay(&machine->check);
    machine_act_on_halt(machine);
    struct snapshot_job *job = calloc(1, sizeof *job);
    if (!job) {
        error_set(&error, ERR_OUT_OF_MEMORY, "out of memory");
        done(context, 0, &error);
        return;
    }
    *job = (struct snapshot_job){
        .machine = machine, .files = *snapshot, .done = done, .context = context};
    machine->snapshot = job;
    machine_advance_snapshot(machine);
}

bool machine_snapshot_progress(const struct machine *machine, uint64_t *done, uint64_t *total)
{
    const struct snapshot_job *job = machine->snapshot;
    if (!job)
        return false;
    uint64_t pages_done = job->save.pages_done, pages_wanted = job->live.pages_wanted;
    *done = pages_done * HOST_PAGE_SIZE;
    *total = (pages_wanted > pages_done ? pages_wanted : pages_done) * HOST_PAGE_SIZE;
    return true;
}
