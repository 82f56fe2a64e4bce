/* berth: a client of the public API and nothing more. */
#include <string.h>

#include "cli/habits.h"
#include "host/terminal.h"

static void error_print(const struct error *error)
{
    fputs("berth: ", stderr);
    print_text(stderr, error->message);
    fputc('\n', stderr);
}

/* After a failure for one name, the command still runs for the others. */
static void run_for_each_name(struct invocation *invocation)
{
    for (size_t i = 0; i < json_array_size(invocation->names); i++) {
        struct error error;
        invocation->operands[0] = json_string_value(json_array_get(invocation->names, i));
        if (!invocation->command->run(invocation, &error)) {
            habit_advise_failure(invocation, &error);
            error_print(&error);
            invocation->exit_code = 1;
        }
    }
}

static bool invocation_run(struct invocation *invocation, struct error *error)
{
    if (invocation->wants_help) {
        help_print(invocation->command, invocation->group);
        return true;
    }
    struct client client;
    if (!client_open(&client, error))
        return false;
    invocation->client = &client;
    run_for_each_name(invocation);
    bool ok = json_array_size(invocation->names) || invocation->command->run(invocation, error);
    if (ok)
        firewall_warn(invocation);
    else
        habit_advise_failure(invocation, error);
    client_close(&client);
    invocation->client = NULL;
    return ok;
}

int main(int count, char **arguments)
{
    host_streams_prepare();
    if (count == 2 && strcmp(arguments[1], "--version") == 0)
        arguments[1] = "version";
    if (count >= 2 && strcmp(arguments[1], "--complete") == 0) {
        completions_print(arguments + 2, count - 2);
        return 0;
    }
    struct invocation invocation;
    struct error error;
    bool ok =
        invocation_parse(&invocation, arguments + 1, &error) && invocation_run(&invocation, &error);
    if (ok && (fflush(stdout) != 0 || ferror(stdout)))
        ok = error_set(&error, ERR_IO_ERROR, "cannot write to standard output");
    json_decref(invocation.names);
    json_decref(invocation.new_names);
    json_decref(invocation.settings);
    json_decref(invocation.options);
    if (ok)
        return invocation.exit_code;
    error_print(&error);
    return error.code == ERR_USAGE ? EXIT_USAGE : invocation.exit_code ?: 1;
}
