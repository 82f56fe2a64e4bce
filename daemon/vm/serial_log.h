/* Reads a VM's serial log, which its worker appends to. Nothing here needs the VM's lock.
 * vm_send_log() and vm_log_tail() are here too. */
#pragma once

#include "daemon/vm/internal.h"

/* Begin with a `file` of -1, and close it afterwards. */
struct log_search {
    uv_file file;
    int64_t offset;
};

/* Each call goes on from where the last one stopped. */
bool vm_log_contains(struct vm *vm, struct log_search *search, const char *text);

/* Adds as many of the console's last lines to the message as suit one line. Returns false. */
bool vm_append_console(struct vm *vm, struct error *error);
