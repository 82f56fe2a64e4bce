/* What the files that implement daemon/vm.h share. */
#pragma once

#include "daemon/vm.h"
#include "vmm/config.h"

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

/* Files in a VM's folder. */
#define VM_RECORD "vm.json"
#define VM_OVERLAY "boot.qcow2"
#define VM_LOG "serial.log"
#define VM_PREVIOUS_LOG "serial.previous.log"

/* The member of a record, and of a description, that says what the disks were found to need. */
#define VM_FIRMWARE "detected_firmware"

/* What the record says; a worker knows more. A worker counts only in the phase "started", and the
 * saved files only in the phase "saved". */
enum vm_phase { PHASE_STOPPED, PHASE_STARTED, PHASE_SAVED, PHASE_REMOVING, PHASE_BROKEN };

enum vm_state {
    VM_STOPPED = 1 << 0,
    VM_RUNNING = 1 << 1,
    VM_PAUSED = 1 << 2,
    VM_SAVED = 1 << 3,
    VM_REMOVING = 1 << 4,
    VM_BROKEN = 1 << 5,
    VM_LIVE = VM_RUNNING | VM_PAUSED,
    VM_ANY = (1 << 6) - 1,
};

struct path vm_path(const struct vm *vm, const char *name);

/* Enters a VM whose folder does not exist yet, with the turn taken. Consumes the record. */
struct vm *vm_register(struct service *service, const char *name, json_t *record,
                       struct error *error);
void vm_unregister(struct vm *vm);

/* Waits for the turn, and takes it if the VM is then in one of the states. */
bool vm_begin(struct vm *vm, unsigned states, const char *verb, struct error *error);
void vm_end(struct vm *vm);
void vm_show_activity(struct vm *vm, const char *state);

/* During a turn. Merges `changes`, where null removes, into the record and writes it. Consumes
 * `changes`. */
bool vm_commit(struct vm *vm, json_t *changes, struct error *error);
bool vm_commit_phase(struct vm *vm, enum vm_phase phase, json_t *reason, struct error *error);

/* During a turn. Brings the record up to date with a worker that has stopped or gone. */
void vm_settle(struct vm *vm);
bool vm_finish_removal(struct vm *vm, struct error *error);

/* During a turn: the files of the saved state. Opening also lists them in `files`, to be closed. */
bool vm_write_saved_files(struct vm *vm, struct error *error);
bool vm_open_saved_files(struct vm *vm, struct machine_saved *saved, struct host_files *files,
                         struct error *error);
void vm_remove_saved_files(struct vm *vm);

/* With the service's lock held; vm_phase() also during a turn. */
enum vm_phase vm_phase(const struct vm *vm);
enum vm_state vm_state(const struct vm *vm);
void vm_await_recovery(struct vm *vm);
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
bool supervisor_spawn(struct vm *vm, struct error *error);
bool supervisor_attach(struct vm *vm, struct error *error);
void supervisor_dismiss(struct vm *vm); /* returns when it has let go of the VM's files */

/* Consumes the worker's `reply`, and returns once vm->status is no older. False for NULL. */
bool supervisor_catch_up(struct vm *vm, json_t *reply);
