/* Joins the terminal, or a pipe, to a VM's serial port. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "host/channel.h"
#include "host/terminal.h"

enum { LEAVE_KEY = ']' & 0x1f, LINGER_MS = 500 };

/* On the heap and never freed: the thread that reads standard input cannot be interrupted, so it
 * may outlast the command. */
struct console {
    uv_file connection;
    bool is_terminal;
    uv_sem_t over;
};

static void input_copy(void *argument)
{
    struct console *console = argument;
    char chunk[4096];
    struct error error;
    for (int64_t count; (count = file_read(0, chunk, sizeof chunk, -1)) > 0;) {
        char *leave = console->is_terminal ? memchr(chunk, LEAVE_KEY, (size_t)count) : NULL;
        size_t size = leave ? (size_t)(leave - chunk) : (size_t)count;
        if ((size && !host_channel_send(console->connection, chunk, size, NULL, &error)) || leave)
            break;
    }
    if (console->is_terminal) {
        uv_sem_post(&console->over);
        return;
    }
    /* A serial port's output has no end, so piped input gets a moment for its answer. The other
     * side hangs up once the port has taken everything. */
    uv_sleep(LINGER_MS);
    host_channel_finish_sending(console->connection);
}

static void output_copy(void *argument)
{
    struct console *console = argument;
    char chunk[16384];
    int64_t count;
    do
        count = host_channel_read(console->connection, chunk, sizeof chunk);
    while (count > 0 && file_write(1, chunk, (size_t)count) == 0);
    uv_sem_post(&console->over);
}

static void on_signal(int number)
{
    uv_tty_reset_mode(); /* NOLINT(bugprone-signal-handler): libuv makes it safe for this */
    signal(number, SIG_DFL);
    raise(number);
}

void terminal_make_raw(void)
{
    uv_tty_t *terminal = malloc(sizeof *terminal);
    /* libuv may make the descriptor non-blocking, and here it is read from a thread. */
    if (terminal && uv_tty_init(uv_default_loop(), terminal, 0, 0) == 0) {
        uv_stream_set_blocking((uv_stream_t *)terminal, 1);
        signal(SIGTERM, on_signal);
        signal(SIGINT, on_signal);
        host_terminal_make_raw(terminal);
    } else {
        free(terminal);
    }
}

bool run_console(struct invocation *invocation, struct error *error)
{
    struct path path = client_path("vms", invocation->operands[0], "console");
    uv_file connection = client_open_tunnel(invocation->client, path.text, "berth-console", error);
    if (connection < 0)
        return false;
    struct console *console = malloc(sizeof *console);
    if (!console)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    *console = (struct console){connection, .is_terminal = uv_guess_handle(0) == UV_TTY};
    uv_sem_init(&console->over, 0);
    if (console->is_terminal) {
        fprintf(stderr, "Connected to %s. Press Enter for a prompt, Ctrl-] to leave.\n",
                invocation->operands[0]);
        terminal_make_raw();
    }
    uv_thread_t input, output;
    bool ok = uv_thread_create(&input, input_copy, console) == 0 &&
              uv_thread_create(&output, output_copy, console) == 0;
    if (ok)
        uv_sem_wait(&console->over);
    uv_tty_reset_mode();
    fputs(console->is_terminal ? "\n" : "", stderr);
    return ok || error_set(error, ERR_OUT_OF_RESOURCES, "cannot start a thread");
}
