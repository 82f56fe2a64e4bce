/* What the files that implement daemon/vm/vm.h share. */
#pragma once

#include "daemon/store/record.h"
#include "daemon/vm/vm.h"
#include "vmm/config.h"

/* Files in a VM's folder. */
#define VM_RECORD "vm.json"
#define VM_LOG "serial.log"
#define VM_PREVIOUS_LOG "serial.previous.log"

/* The member of a record, and of a description, that says what the disks were found to need. */
#define VM_FIRMWARE "detected_firmware"

/* What the record says; a worker knows more. A worker counts only in the phase "started", in which
 * the record's saved state is merely what the next one builds on. */
enum vm_phase { PHASE_STOPPED, PHASE_STARTED, PHASE_SAVED, PHASE_REMOVING, PHASE_BROKEN };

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

struct path vm_path(const struct vm *vm, const char *name);

struct path vm_folder_of(const struct service *service, const char *name);
json_t *vm_record(struct vm *vm); /* a new reference; needs no turn */

/* For a new VM: checks its name, and begins its record with an id, the time and the settings. */
bool vm_name_is_free(struct service *service, const char *name, struct error *error);
json_t *vm_record_begin(json_t *settings);

/* Writes the record into a scratch folder and makes that a VM, which is returned with its turn
 * taken. So a crash leaves a whole VM or nothing. */
struct vm *vm_enter(struct service *service, const char *name, const char *folder, json_t *record,
                    struct error *error);

/* Enters a VM whose folder does not exist yet, with the turn taken. Consumes the record. */
struct vm *vm_register(struct service *service, const char *name, json_t *record,
                       struct error *error);
void vm_unregister(struct vm *vm);

/* Waits for the turn, and takes it if the VM is then in one of the states. */
bool vm_lock(struct vm *vm, unsigned states, const char *verb, struct error *error);
void vm_unlock(struct vm *vm);
void vm_show_activity(struct vm *vm, const char *state);

/* During a turn. Merges `changes`, where null removes, into the record and writes it. Consumes
 * `changes`. */
bool vm_commit(struct vm *vm, json_t *changes, struct error *error);
/* The same for a whole new record, which nobody may change afterwards. */
bool vm_store(struct vm *vm, json_t *record, struct error *error);
bool vm_commit_phase(struct vm *vm, enum vm_phase phase, json_t *reason, struct error *error);

/* During a turn. Brings the record up to date with a worker that has stopped or gone. */
void vm_reconcile(struct vm *vm);
bool vm_finish_removal(struct vm *vm, struct error *error);

/* During a turn. Boots a stopped VM or continues a saved one; the second also tells the user what
 * to do about a failure. */
bool vm_run(struct vm *vm, struct error *error);
bool vm_start_locked(struct vm *vm, const char *verb, struct error *error);

/* With the VM's lock held. A call without arguments; vm->status is up to date afterwards. */
bool vm_tell_worker(struct vm *vm, const char *call, struct error *error);

/* During a turn. Resumes a paused worker, once its disks are those of the record. */
bool vm_resume_worker(struct vm *vm, struct error *error);

/* During a turn. A pause of the service's own, through which users see the VM as running. The
 * second follows the first even if that failed. */
bool vm_quiesce(struct vm *vm, struct error *error);
void vm_unquiesce(struct vm *vm);

/* Whether a call that needs the guest to run has failed only for such a pause. */
bool vm_was_quiesced(struct vm *vm, const struct error *error);

/* With the service's lock held; vm_phase() also during a turn. */
enum vm_phase vm_phase(const struct vm *vm);
enum vm_state vm_state(const struct vm *vm);
const char *vm_shown_state(const struct vm *vm);
void vm_schedule_compaction(struct vm *vm);
void vm_mark_dirty(struct vm *vm);      /* for the next vms_reconcile() */
void vm_announce(struct vm *vm);        /* publishes an event, if the state has changed */
json_t *vm_reason(const struct vm *vm); /* why it is stopped or paused; a new reference or NULL */

const char *vm_phase_name(enum vm_phase phase);
enum vm_state vm_current_state(struct vm *vm);
bool vm_require(struct vm *vm, unsigned states, const char *verb, struct error *error);

/* The last lines of the serial log, as an array of printable strings. */
json_t *vm_log_tail(const struct vm *vm);

/* During a turn. Shows the VM as starting, if the host has the memory for it. */
bool vm_admit(struct vm *vm, struct error *error);

struct direct_boot {
    struct path kernel, initrd; /* the second may be empty */
    const char *append;
};

/* During a turn. False if the VM boots through firmware. */
bool vm_direct_boot(const struct vm *vm, struct direct_boot *boot);

/* Opens the VM's files and has a new worker load them. The machine is left paused. */
bool vm_launch(struct vm *vm, bool restore, struct error *error);

/* During a turn: the worker process. */
bool supervisor_spawn(struct vm *vm, bool has_gpu, struct error *error);
bool supervisor_attach(struct vm *vm, struct error *error);
void supervisor_dismiss(struct vm *vm); /* returns when it has let go of the VM's files */

/* Consumes the worker's `reply`, and returns once vm->status is no older. False for NULL. */
bool supervisor_catch_up(struct vm *vm, json_t *reply);
