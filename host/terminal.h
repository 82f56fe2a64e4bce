/* The standard streams, and the terminal or console behind them. */
#pragma once

#include <uv.h>

/* Makes the standard streams carry bytes as they are, and a console take them for UTF-8. */
void host_streams_prepare(void);

/* Passes every key on as a terminal would send it, until uv_tty_reset_mode() or the exit. */
void host_terminal_make_raw(uv_tty_t *terminal);
