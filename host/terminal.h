/* The standard streams, and the terminal or console behind them. */
#pragma once

#include <uv.h>

/* Makes the standard streams carry bytes as they are, and a console take them for UTF-8. */
void host_streams_prepare(void);

/* Passes every key on as a terminal would send it, until uv_tty_reset_mode() or the exit. */
void host_terminal_make_raw(uv_tty_t *terminal);

/* Ctrl-Break, by which a scheduler on Windows asks a program to end. Linux has SIGTERM for that. */
#ifdef _WIN32
#define HOST_BREAK_SIGNAL SIGBREAK
#else
#define HOST_BREAK_SIGNAL 0 /* which libuv does not watch */
#endif
