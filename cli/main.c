/* berth: a client of the public API and nothing more. */
#include <string.h>

#include "cli/command.h"
#include "cli/output.h"
#include "host/service.h"

static bool invocation_run(struct invocation *invocation, struct error *error)
{
    if (invocation->wants_help) {
        help_print(invocation->command);
        return true;
    }
    struct client client;
    if (!client_open(&client, error))
        return false;
    invocation->client = &client;
    bool ok = invocation->command->run(invocation, error);
    client_close(&client);
    return ok;
}

int main(int count, char **arguments)
{
    if (count == 2 && strcmp(arguments[1], "--version") == 0)
        return puts("berth " BERTH_VERSION) < 0;
    struct invocation invocation;
    struct error error;
    bool ok =
        invocation_parse(&invocation, arguments + 1, &error) && invocation_run(&invocation, &error);
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        ok = error_set(&error, "io_error", "cannot write to standard output");
    json_decref(invocation.settings);
    json_decref(invocation.options);
    if (ok)
        return invocation.exit_code;
    fputs("berth: ", stderr);
    print_text(stderr, error.message);
    fputc('\n', stderr);
    return strcmp(error.code, "usage") == 0 ? EXIT_USAGE : invocation.exit_code ?: 1;
}
