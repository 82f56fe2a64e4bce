#pragma once

/* Serves one request of common/streams/copy_records.h on the standard streams, in a process that
 * then exits. Returns the exit code. */
int copy_serve(void);
