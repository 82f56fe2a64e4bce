/* What the daemon's own code uses of a VM, beyond the calls in daemon/vm/vm.h. */
#pragma once

#include "daemon/service/spare.h"
#include "daemon/store/record.h"
#include "daemon/vm/vm.h"
#include "vmm/config.h"

/* Files in a VM's folder. */
#define VM_LOG "serial.log"
#define VM_PREVIOUS_LOG "serial.previous.log"

/* Reasons that the daemon acts on. */
#define REASON_EXPIRED "expired"
#define REASON_SHUTDOWN "host_shutdown"

enum vm_state {
    VM_STOPPED = 1 << 0,
    VM_RUNNING = 1 << 1,
    VM_PAUSED = 1 << 2,
    VM_SAVED = 1 << 3,
    VM_REMOVING = 1 << 4,
    VM_BROKEN = 1 << 5,
    VM_LIVE = VM_RUNNING | VM_PAUSED,
    VM_USABLE = VM_STOPPED | VM_LIVE | VM_SAVED,
    VM_ANY = (1 << 6) - 1,
};

/* registry.c: the list of VMs. */

struct path vm_path(const struct vm *vm, const char *name);
struct path vm_folder_of(const struct service *service, const char *name);
bool vm_name_is_free(struct service *service, const char *name, struct error *error);
bool vm_not_found(const char *name, struct error *error); /* returns false */

/* Adds a VM to the list and returns it locked, or NULL. */
struct vm *vm_register(struct service *service, const char *name, json_t *record,
                       struct error *error);
void vm_unregister(struct vm *vm);

/* Writes the record into a scratch folder and renames that into place, so that a crash leaves a
 * whole VM or nothing. Returns the VM locked, or NULL. */
struct vm *vm_install(struct service *service, const char *name, const char *folder, json_t *record,
                      struct error *error);

/* From the loop's thread, with the service's lock held: as service_detach(). On success the new
 * thread has a reference to the VM, which it must release. */
bool vm_detach(struct vm *vm, void (*function)(void *argument), void *argument);

/* lock.c: the lock that each operation on a VM holds. */

/* Waits for the lock, and reconciles the VM. Keeps the lock if the VM is then in one of the states.
 * `verb` completes "cannot ... VM". The deadline is uv_hrtime()'s, and 0 is none. */
bool vm_lock(struct vm *vm, unsigned states, const char *verb, struct error *error);
bool vm_lock_until(struct vm *vm, unsigned states, const char *verb, uint64_t deadline,
                   struct error *error);

/* For a fork or a wake-up: merges and checksums in the background stop for it. */
bool vm_lock_before_merges(struct vm *vm, unsigned states, const char *verb, struct error *error);

/* Also asks the holder to give way at once, if it can. */
bool vm_lock_urgently(struct vm *vm, unsigned states, const char *verb, struct error *error);

/* For a kill, in any state. If the holder is stuck, the worker is ended under it. */
bool vm_lock_by_force(struct vm *vm, struct error *error);

void vm_unlock(struct vm *vm);
void vm_assert_locked(const struct vm *vm);
void vm_show_activity(struct vm *vm, const char *state);

/* commit.c: changing the record. All but vm_record() need the VM's lock. */

json_t *vm_record(struct vm *vm); /* a new reference */
json_t *vm_draft(struct vm *vm);  /* a copy to change */

/* Writes the draft and makes it the record, unless nothing has changed. Consumes the draft. */
bool vm_commit(struct vm *vm, json_t *draft, struct error *error);

/* As vm_commit(), but the draft becomes the record even if it cannot be written, as on a full disk.
 * That failure is logged. */
void vm_commit_anyway(struct vm *vm, json_t *draft);

/* Deletes the layers that the record does not name. */
void vm_delete_unreferenced(struct vm *vm);

/* state.c: what state a VM is in. The first group needs the service's lock, and vm_phase() either
 * that or the VM's. */

enum vm_phase vm_phase(const struct vm *vm);
enum vm_state vm_state(const struct vm *vm);
const char *vm_shown_state(const struct vm *vm);
json_t *vm_reason(const struct vm *vm); /* why it is stopped or paused; a new reference or NULL */
bool vm_is_paused_for(const struct vm *vm, const char *reason);
void vm_announce(struct vm *vm);   /* publishes an event, if the state has changed */
void vm_mark_dirty(struct vm *vm); /* for the reconciler's next scan */
void vm_schedule_compaction(struct vm *vm);

enum vm_state vm_current_state(struct vm *vm);
bool vm_require(struct vm *vm, unsigned states, const char *verb, struct error *error);

/* The last lines of the serial log, as an array of printable strings. */
json_t *vm_log_tail(const struct vm *vm);

/* Whether a call that needs the guest to run has failed only because of vm_quiesce(). */
bool vm_was_quiesced(struct vm *vm, const struct error *error);

/* All that follows needs the VM's lock. */

/* power.c */

/* An expired VM would be killed again as soon as it ran. */
bool vm_check_unexpired(struct vm *vm, struct error *error);

/* Boots a stopped VM or continues a saved one. */
bool vm_run(struct vm *vm, struct error *error);

/* The same, with a message that tells the user what to do about a failure. */
bool vm_start_locked(struct vm *vm, const char *verb, struct error *error);

bool vm_save_locked(struct vm *vm, json_t *reason, struct error *error);

/* The save itself. After a failure the guest may be left paused. */
bool vm_suspend(struct vm *vm, json_t *reason, struct error *error);

bool vm_kill_locked(struct vm *vm, struct error *error);

/* Records that the machine has stopped, dismisses its worker, and frees what only they needed. */
bool vm_note_stopped(struct vm *vm, json_t *reason, struct error *error);

/* A call without arguments. vm->status is up to date afterwards. */
bool vm_tell_worker(struct vm *vm, const char *call, struct error *error);

/* Resumes a paused worker, once its disks are those of the record. */
bool vm_resume_worker(struct vm *vm, struct error *error);

/* A pause of the service's own, through which users see the VM as running. Call vm_unquiesce() even
 * if vm_quiesce() failed. */
bool vm_quiesce(struct vm *vm, struct error *error);
void vm_unquiesce(struct vm *vm);

/* Has the worker write a state over the record's, and returns it; or NULL. The caller fills in the
 * request's overlays and flags. */
json_t *vm_write_state(struct vm *vm, struct machine_snapshot *request, struct error *error);

/* page_cache.c: before a save or a snapshot. A failure only makes that larger, and is logged. */
void vm_trim_page_cache(struct vm *vm);

/* admission.c: shows the VM as starting, if the host has the memory for it. */
bool vm_admit(struct vm *vm, struct error *error);

/* launch.c: opens the VM's files and has a new worker load them. The machine is left paused, and
 * what the launch has found out is added to the draft. */
bool vm_launch(struct vm *vm, json_t *draft, struct error *error);

/* disks.c */

/* Has the worker use just the layers that the record names. */
bool vm_reopen_disks(struct vm *vm, struct error *error);

/* Calls vm_reopen_disks() if the record has RECORD_DISKS_STALE. */
bool vm_refresh_disks(struct vm *vm, struct error *error);

/* Grows the boot disk of a stopped VM to the setting disk_size, if it is smaller. */
bool vm_grow_boot_disk(struct vm *vm, struct error *error);

/* The size that the setting disk_size gives a boot disk that has `present` bytes. */
bool boot_disk_size(json_t *settings, uint64_t present, uint64_t *size, struct error *error);

/* holders.c: fails with ERR_FILE_IN_USE, naming another VM, if this one may not write to the user's
 * file, or may not read it. */
bool vm_may_use_file(struct vm *vm, const char *path, bool writes, struct error *error);

/* backends.c */

/* Checks the settings' network and shares, and applies them to a live VM. */
bool vm_set_backends(struct vm *vm, json_t *settings, struct error *error);
bool vm_send_backends(struct vm *vm, const struct machine_backends *backends, struct error *error);

/* Just before the shares go to a worker; see host/confine.h. */
bool shares_proxy(struct vm *vm, json_t *settings, const struct machine_backends *backends,
                  struct error *error);

/* supervisor.c: the worker process. */

bool supervisor_spawn(struct vm *vm, const struct machine_config *config, struct error *error);

/* Takes the spare worker in place of spawning one. Returns its tether, to be closed after the
 * start, or -1 if there is no suitable spare. */
uv_file supervisor_take_spare(struct vm *vm, const struct machine_config *config,
                              const struct spare_kind *kind);

/* As worker_process_examine(), for a worker that was lost, and in a whole sentence. */
bool supervisor_examine(struct vm *vm, struct error *ending);

/* If a call has failed as the worker ended, has the error say how it did. */
void supervisor_explain(struct vm *vm, struct error *error);

/* Follows a worker that is there already. Only ERR_WORKER_GONE proves that there is none. */
bool supervisor_attach(struct vm *vm, struct error *error);

/* Waits a little for proof that a worker which has stopped answering is dead. */
bool supervisor_is_gone(struct vm *vm);

/* Ends the worker, if there is one, and returns when it has let go of the VM's files. Without proof
 * of that it fails, and leaves the VM to be recovered. */
bool supervisor_dismiss(struct vm *vm, struct error *error);

/* Consumes the worker's `reply`, and returns once vm->status is no older. For NULL it returns
 * false, and if the worker may yet finish the call, leaves the VM to be recovered. */
bool supervisor_take_reply(struct vm *vm, json_t *reply, const struct error *error);
