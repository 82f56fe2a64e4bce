#include "host/terminal.h"

void host_terminal_make_raw(uv_tty_t *terminal)
{
    uv_tty_set_mode(terminal, UV_TTY_MODE_IO);
}

void host_streams_prepare(void)
{
}
