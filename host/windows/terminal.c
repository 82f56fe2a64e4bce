#include "host/terminal.h"

#include <fcntl.h>
#include <io.h>
#include <stdbool.h>
#include <stdlib.h>

/* The console outlasts the process, so it gets back what it had. */
static struct {
    UINT input_page, output_page;
    DWORD input_mode;
    bool is_raw;
} console;

static void console_restore(void)
{
    SetConsoleCP(console.input_page);
    SetConsoleOutputCP(console.output_page);
    if (console.is_raw)
        SetConsoleMode(uv_get_osfhandle(0), console.input_mode);
}

/* Arguments and the environment are UTF-8 already, by the program's manifest. */
void host_streams_prepare(void)
{
    for (int stream = 0; stream < 3; stream++) {
        DWORD mode;
        _setmode(stream, _O_BINARY);
        if (stream && GetConsoleMode(uv_get_osfhandle(stream), &mode))
            SetConsoleMode(uv_get_osfhandle(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
    console.input_page = GetConsoleCP();
    console.output_page = GetConsoleOutputCP();
    if (console.output_page && SetConsoleOutputCP(CP_UTF8) && SetConsoleCP(CP_UTF8))
        atexit(console_restore);
}

void host_terminal_make_raw(uv_tty_t *terminal)
{
    (void)terminal;
    console.is_raw = console.is_raw || GetConsoleMode(uv_get_osfhandle(0), &console.input_mode);
    SetConsoleMode(uv_get_osfhandle(0), ENABLE_VIRTUAL_TERMINAL_INPUT);
}
