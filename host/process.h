/* Sets this process up. */
#pragma once

#include <stdbool.h>

/* Calls host_streams_prepare(). A broken pipe or a size limit becomes a failed write, and the limit
 * on open files is lifted. */
void host_process_prepare(void);

/* Keeps the files that this process inherited, standard streams apart, from its children. */
void host_process_seal_files(void);

/* Whether others can delete a file, or move its folder, while this process has it mapped. */
bool host_process_may_leave_mappings(void);

/* Gives the host the memory that free() has kept for later. */
void host_process_trim_heap(void);
void host_process_prepare_trims(void); /* call it before the memory in question is freed */

/* Gives libuv's pool, before its first use, a thread for each disk request that may block. */
void host_process_size_pool(void);
