/* On whose behalf the service opens files. On Linux that is always itself. The Windows service
 * opens all that lies outside its state folder as the caller. */
#pragma once

#include "host/files.h"

/* For this thread, until the next call. NULL is a caller without an account on this host. */
void host_identity_assume(void *identity);
void *host_identity_current(void); /* for a thread that helps this one, and ends before its call */

/* For a path that comes from a caller or from a caller's file: fails for one in the state folder,
 * which the service would open as itself. */
bool host_identity_check_path(const char *path, struct error *error);

/* Acts as the caller to give the service's own account access to an open disk or kernel of a VM.
 * The service needs that when it resumes VMs at boot, as there is no caller then. */
bool host_identity_delegate(uv_file file, bool writable, struct error *error);
