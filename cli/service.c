/* The commands that manage the service rather than a VM. */
#include <string.h>

#include "cli/command.h"
#include "common/text.h"
#include "common/version.h"
#include "host/local.h"

bool run_token_create(struct invocation *invocation, struct error *error)
{
    json_object_set_new(invocation->options, "name", text_from(invocation->operands[0]));
    struct call call = {"POST", path_of("/v1/tokens"), .body = invocation->options};
    json_t *token = client_call(invocation->client, &call, error);
    if (token && !invocation->wants_json)
        puts(text_member(token, "secret", ""));
    return invocation_finish(invocation, token);
}

bool run_token_local(struct invocation *invocation, struct error *error)
{
    struct client *client = invocation->client;
    struct host_local_address address = {0};
    if (*client->folder.text &&
        !(client_reach(client, error) && host_local_find(client->folder.text, &address, error)))
        return false;
    if (!*address.url)
        return error_set(
            error, ERR_NO_TOKEN,
            "only the local service on Windows issues tokens; see `berth token create`");
    if (!invocation->wants_json)
        printf("BERTH_URL=%s\nBERTH_TOKEN=%s\n", address.url, address.token);
    return invocation_finish(invocation,
                             json_pack("{ss ss}", "url", address.url, "token", address.token));
}

bool run_token_list(struct invocation *invocation, struct error *error)
{
    static const struct column columns[] = {
        {"NAME", "name", NULL},
        {"ROLE", "role", NULL},
        {"CREATED", "created", NULL},
        {"EXPIRES", "expires", NULL},
        {"PORTS", "ports", NULL},
        {"FOLDERS", "folders", NULL},
        {0},
    };
    return invocation_list(invocation, "tokens", columns, NULL, error);
}

bool run_token_remove(struct invocation *invocation, struct error *error)
{
    struct call call = {"DELETE", .path = client_path("tokens", invocation->operands[0], NULL)};
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}

bool run_host_save(struct invocation *invocation, struct error *error)
{
    struct call call = {"POST", .path = path_of("/v1/host/save")};
    return invocation_finish(invocation, client_call(invocation->client, &call, error));
}

struct event_line {
    size_t used;
    char text[16384];
};

static bool events_receive(void *context, const char *data, size_t size, struct error *error)
{
    static const char prefix[] = "data: ";
    struct event_line *line = context;
    for (size_t i = 0; i < size; i++) {
        if (line->used == sizeof line->text)
            return client_take_problem(NULL, error);
        line->text[line->used++] = data[i];
        if (data[i] != '\n')
            continue;
        size_t used = line->used, skipped = strlen(prefix);
        line->used = 0;
        if (used > skipped && memcmp(line->text, prefix, skipped) == 0 &&
            !file_check(file_write(1, line->text + skipped, used - skipped), "write to",
                        "standard output", error))
            return false;
    }
    return true;
}

bool run_events(struct invocation *invocation, struct error *error)
{
    struct call call = {"GET", path_of("/v1/events"), .receive = events_receive,
                        .context = &(struct event_line){0}};
    return client_call(invocation->client, &call, error) != NULL;
}

bool run_version(struct invocation *invocation, struct error *error)
{
    (void)invocation, (void)error;
    puts("berth " BERTH_VERSION);
    return true;
}
